#include "rollout/coordinator/commit_loop.h"

#include <utility>

#include "base/clock.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr absl::Duration kLongestGathering = absl::Milliseconds(50);

}  // namespace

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
  if (effects_.empty() && MonotonicNow() - last_commit_ < kLongestGathering) return absl::OkStatus();
  RETURN_IF_ERROR(ledger_.Commit());
  last_commit_ = MonotonicNow();
  for (Work& effect : std::exchange(effects_, {})) effect();
  return absl::OkStatus();
}

}  // namespace baton
