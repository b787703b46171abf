#include "rollout/coordinator/commit_loop.h"

#include <utility>

#include "base/clock.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr absl::Duration kLongestEffectWait = absl::Milliseconds(15);
constexpr absl::Duration kLongestGathering = absl::Milliseconds(50);

}  // namespace

void CommitLoop::Post(Work work) {
  const absl::MutexLock lock(mutex_);
  posted_.push_back(std::move(work));
}

void CommitLoop::AfterCommit(Work effect) {
  if (effects_.empty()) next_commit_ = MonotonicNow() + kLongestEffectWait;
  effects_.push_back(std::move(effect));
}

absl::Status CommitLoop::Turn(absl::Duration idle, size_t crowd) {
  if (!effects_.empty()) idle = effects_.size() >= crowd ? absl::ZeroDuration() : next_commit_ - MonotonicNow();
  std::vector<Work> posted;
  {
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(this, &CommitLoop::HasPosted), idle);
    posted.swap(posted_);
  }
  for (Work& work : posted) work();
  if (effects_.size() < crowd && MonotonicNow() < next_commit_) return absl::OkStatus();
  RETURN_IF_ERROR(ledger_.Commit());
  next_commit_ = MonotonicNow() + kLongestGathering;
  for (Work& effect : std::exchange(effects_, {})) effect();
  return absl::OkStatus();
}

}  // namespace baton
