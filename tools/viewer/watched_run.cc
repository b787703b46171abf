#include "tools/viewer/watched_run.h"

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "tools/launcher/run_lock.h"
#include "tools/viewer/rollout_index.h"

namespace baton::viewer {

absl::StatusOr<std::shared_ptr<const Snapshot>> WatchedRun::Current() {
  const absl::MutexLock lock(mutex_);
  if (current_ != nullptr && MonotonicNow() - checked_ < absl::Milliseconds(500)) return current_;
  // In this order, a run that ends meanwhile is never taken for an interrupted one.
  const bool live = RunLock::IsHeld(folder_);
  const std::optional<uint64_t> commit = Ledger::ReadCommitMark(folder_.ledger());
  const bool is_unchanged = current_ != nullptr && commit == current_->commit;
  if (!is_unchanged || live || current_->history.summary.live) {
    auto next = std::make_shared<Snapshot>();
    next->commit = commit.value_or(0);
    if (is_unchanged && live) {
      next->ledger = current_->ledger;
    } else {
      ASSIGN_OR_RETURN(next->ledger, Ledger::OpenToRead(folder_.ledger()));
    }
    const bool continues = current_ != nullptr && Continues(*next->ledger, current_->history);
    next->generation = continues ? current_->generation : absl::ToUnixMillis(absl::Now());
    next->index = continues ? current_->index : std::make_shared<RolloutIndex>();
    ASSIGN_OR_RETURN(next->history,
                     ReadHistory(folder_, *next->ledger, live, continues ? current_->history : RunHistory()));
    current_ = std::move(next);
  }
  checked_ = MonotonicNow();
  return current_;
}

absl::StatusOr<Tokenizer> WatchedRun::TokenizerOf(const Snapshot& snapshot) {
  const absl::MutexLock lock(tokenizer_mutex_);
  if (!tokenizer_ || tokenizer_generation_ != snapshot.generation) {
    ASSIGN_OR_RETURN(tokenizer_, Tokenizer::Load(snapshot.run().model_folder()));
    tokenizer_generation_ = snapshot.generation;
  }
  return *tokenizer_;
}

}  // namespace baton::viewer
