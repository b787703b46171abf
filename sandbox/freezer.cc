#include "sandbox/freezer.h"

#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

absl::Status Freezer::Set(Reason reason, bool present) {
  const absl::MutexLock lock(mutex_);
  const int reasons = present ? reasons_ | reason : reasons_ & ~reason;
  if ((reasons != 0) != (reasons_ != 0)) RETURN_IF_ERROR(AsOurFailure(Apply(reasons != 0)));
  reasons_ = reasons;
  return absl::OkStatus();
}

// The clock is stopped whenever the cgroup is frozen, so that it tells the next node what to finish or undo.
absl::Status Freezer::Apply(bool frozen) const {
  if (!frozen && cgroup_.can_freeze()) RETURN_IF_ERROR(cgroup_.SetFrozen(false));
  RETURN_IF_ERROR(lease_.SetClockStopped(frozen));
  if (!cgroup_.can_freeze()) return container::Nudge(socket_);
  return frozen ? cgroup_.SetFrozen(true) : absl::OkStatus();
}

absl::Status Freezer::AwaitFrozen(absl::Time deadline) const {
  if (!cgroup_.can_freeze()) return AsOurFailure(container::Nudge(socket_, deadline));
  cgroup_.AwaitFrozen(deadline);
  return absl::OkStatus();
}

}  // namespace baton::sandbox
