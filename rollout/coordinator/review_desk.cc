#include "rollout/coordinator/review_desk.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace baton {

ReviewDesk::ReviewDesk(CommitLoop& loop, const proto::Job::Audit& options, std::unique_ptr<Reviewer> reviewer)
    : loop_(loop),
      options_(options),
      reviewer_(std::move(reviewer)),
      pool_(std::max<int>(2, std::thread::hardware_concurrency())) {}

void ReviewDesk::Submit(proto::Task task, Rollout rollout, proto::Verdict verdict,
                        absl::AnyInvocable<void(absl::StatusOr<proto::Verdict>)> done) {
  rollout.verdict = std::move(verdict);
  pool_.Schedule([this, task = std::move(task), rollout = std::move(rollout), done = std::move(done)]() mutable {
    if (suspended_) return;
    absl::StatusOr<proto::Verdict> reviewed = Reviewed(task, rollout);
    if (suspended_) return;
    loop_.Post([reviewed = std::move(reviewed), done = std::move(done)]() mutable { done(std::move(reviewed)); });
  });
}

void ReviewDesk::Suspend() {
  suspended_ = true;
  reviewer_->Cancel();
}

// An evaluation keeps the verifier's reward, so that it can be compared whatever the action.
absl::StatusOr<proto::Verdict> ReviewDesk::Reviewed(const proto::Task& task, const Rollout& rollout) const {
  const bool acts = options_.action() != "flag" && !rollout.dispatched.held_out();
  absl::StatusOr<proto::Review> outcome = reviewer_->Review(task, rollout);
  if (!outcome.ok() && acts) return absl::UnavailableError(outcome.status().message());
  proto::Verdict verdict = *rollout.verdict;
  proto::Review& review = *verdict.mutable_review();
  if (outcome.ok()) {
    review = *std::move(outcome);
  } else {
    review.add_unchecked(ToValidUtf8(outcome.status().message()));
  }
  // An agent must gain nothing by being unreadable, and an honest one must lose nothing for it.
  const bool is_doubtful = verdict.reward() > 0 && !review.unchecked().empty();
  if (!acts || (!review.flagged() && !is_doubtful)) return verdict;
  if (options_.action() == "mask" || !review.flagged()) {
    review.set_masked(true);
  } else {
    review.set_verifier_reward(verdict.reward());
    verdict.set_reward(std::min(verdict.reward(), 0.0) - options_.penalty());
  }
  return verdict;
}

}  // namespace baton
