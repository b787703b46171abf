#pragma once

#include <atomic>
#include <filesystem>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/container/cgroups.h"
#include "sandbox/lease.h"

namespace baton::sandbox {

// How long to wait for processes to stop. One that is stuck in the kernel stops before it runs again.
inline constexpr absl::Duration kFreezeAllowance = absl::Seconds(2);

// Holds the agent's processes and the sandbox's clock still while there is a reason to: by the cgroup's freezer, or
// else by having the guest send signals. Errors are Internal. Thread-safe.
class Freezer {
 public:
  enum Reason { kPaused = 1, kRecording = 2, kSnapshot = 4 };

  // `socket` is the guest's. `cgroup` and `lease` must outlive the freezer.
  Freezer(const container::Cgroup& cgroup, const Lease& lease, std::filesystem::path socket)
      : cgroup_(cgroup), lease_(lease), socket_(std::move(socket)) {}

  bool Has(Reason reason) const { return (reasons_ & reason) != 0; }

  // Whether the guest still takes requests meanwhile.
  bool spares_guest() const { return cgroup_.can_freeze(); }

  // Does not wait for the processes to stop.
  absl::Status Set(Reason reason, bool present);

  // Returns once they have stopped or need not any more, or at `deadline` of MonotonicNow.
  absl::Status AwaitFrozen(absl::Time deadline) const;

 private:
  absl::Status Apply(bool frozen) const;

  const container::Cgroup& cgroup_;
  const Lease& lease_;
  const std::filesystem::path socket_;
  absl::Mutex mutex_;  // Held to change `reasons_`.
  std::atomic<int> reasons_ = 0;
};

}  // namespace baton::sandbox
