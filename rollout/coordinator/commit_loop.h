// The coordinator's one thread, and its rule: write, then act.
#pragma once

#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "storage/ledger.h"

namespace baton {

// All of the coordinator's state belongs to the thread that calls Turn. Work on that thread stages writes in the ledger
// and leaves whatever the outside world could see to AfterCommit. What arrives during one sync shares the next.
class CommitLoop {
 public:
  using Work = absl::AnyInvocable<void()>;

  explicit CommitLoop(Ledger& ledger) : ledger_(ledger) {}

  // From any thread.
  void Post(Work work);

  // Runs `effect` once everything staged so far is durable. Loop thread only.
  void AfterCommit(Work effect);

  // Waits up to `idle` if there is nothing to do, runs the posted work and, if a commit is due, commits and runs the
  // effects. A sync costs the same however much it holds, so one is due once `crowd` effects wait for it, or one has
  // for a few milliseconds. Writes that no effect waits for, such as an unfinished reply's tokens, gather for longer.
  absl::Status Turn(absl::Duration idle, size_t crowd = 1);

 private:
  bool HasPosted() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !posted_.empty(); }

  Ledger& ledger_;
  std::vector<Work> effects_;
  absl::Time next_commit_;
  absl::Mutex mutex_;
  std::vector<Work> posted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton
