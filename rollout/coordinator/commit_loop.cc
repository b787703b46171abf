#include "rollout/coordinator/commit_loop.h"

#include <utility>

#include "base/status.h"

namespace baton {

void CommitLoop::Post(Work work) {
  const absl::MutexLock lock(mutex_);
  posted_.push_back(std::move(work));
}

absl::Status CommitLoop::Turn(absl::Duration idle) {
  std::vector<Work> posted;
  {
    const absl::MutexLock lock(mutex_);
    if (effects_.empty()) mutex_.AwaitWithTimeout(absl::Condition(this, &CommitLoop::HasPosted), idle);
    posted.swap(posted_);
  }
  for (Work& work : posted) work();
  RETURN_IF_ERROR(ledger_.Commit());
  for (Work& effect : std::exchange(effects_, {})) effect();
  return absl::OkStatus();
}

}  // namespace baton
