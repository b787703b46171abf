#include "rollout/coordinator/evaluation.h"

#include <map>
#include <utility>

#include "base/status.h"
#include "rollout/record/statistics.h"

namespace baton {

absl::StatusOr<proto::Evaluation> DescribeEvaluation(const FinishedEvaluation& finished, const Ledger& ledger) {
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  RolloutStatistics statistics;
  std::map<std::pair<int64_t, int>, uint64_t> by_sample;
  for (uint64_t id = finished.first_rollout; id < progress.position().next_rollout(); ++id) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    if (!rollout.dispatched.held_out() || (rollout.settled && rollout.settled->has_drop_reason())) continue;
    statistics.Add(rollout);
    by_sample[{rollout.dispatched.task(), rollout.dispatched.sample()}] = id;
  }
  proto::Evaluation evaluation;
  evaluation.set_step(finished.step);
  for (const auto& [sample, id] : by_sample) evaluation.add_rollouts(id);
  const Metrics metrics = statistics.ForEvaluation();
  evaluation.mutable_metrics()->insert(metrics.begin(), metrics.end());
  return evaluation;
}

}  // namespace baton
