#pragma once

#include <atomic>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "sandbox/enclosure.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

// How long to wait for a container's processes to stop. One that is stuck in the kernel stops before it runs again.
inline constexpr absl::Duration kFreezeAllowance = absl::Seconds(2);

// Holds the agent's processes and the sandbox's clock still while there is a reason to. Errors are Internal.
// Thread-safe.
class Freezer {
 public:
  enum Reason { kPaused = 1, kRecording = 2, kSnapshot = 4 };

  // `enclosure` must outlive the freezer.
  explicit Freezer(Enclosure& enclosure) : enclosure_(enclosure) {}

  bool Has(Reason reason) const { return (reasons_ & reason) != 0; }

  // Whether the guest still takes requests meanwhile.
  bool spares_guest() const { return enclosure_.freezing_spares_guest(); }

  // Does not wait for the processes to stop.
  absl::Status Set(Reason reason, bool present) {
    const absl::MutexLock lock(mutex_);
    const int reasons = present ? reasons_ | reason : reasons_ & ~reason;
    if ((reasons != 0) != (reasons_ != 0)) RETURN_IF_ERROR(AsOurFailure(enclosure_.SetFrozen(reasons != 0)));
    reasons_ = reasons;
    return absl::OkStatus();
  }

  // As Enclosure's.
  absl::Status AwaitFrozen(absl::Time deadline) const { return AsOurFailure(enclosure_.AwaitFrozen(deadline)); }

 private:
  Enclosure& enclosure_;
  absl::Mutex mutex_;  // Held to change `reasons_`.
  std::atomic<int> reasons_ = 0;
};

}  // namespace baton::sandbox
