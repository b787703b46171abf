// Has verdicts reviewed by the audit, off the coordinator's thread, and does to them what the job's `[audit]` asks.
#pragma once

#include <atomic>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "base/thread_pool.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/episode/reviewer.h"

namespace baton {

// Loop thread only.
class ReviewDesk {
 public:
  ReviewDesk(CommitLoop& loop, const proto::Job::Audit& options, std::unique_ptr<Reviewer> reviewer);
  ~ReviewDesk() { Suspend(); }

  // `verdict` has a reward. A review that fails is an error only where the reward depends on it.
  void Submit(proto::Task task, Rollout rollout, proto::Verdict verdict,
              absl::AnyInvocable<void(absl::StatusOr<proto::Verdict>)> done);

  // Abandons every review. Their rollouts are verified again when the job resumes.
  void Suspend();

 private:
  absl::StatusOr<proto::Verdict> Reviewed(const proto::Task& task, const Rollout& rollout) const;

  CommitLoop& loop_;
  const proto::Job::Audit& options_;
  const std::unique_ptr<Reviewer> reviewer_;
  std::atomic<bool> suspended_ = false;
  ThreadPool pool_;
};

}  // namespace baton
