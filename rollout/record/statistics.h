// The metrics of a step or an evaluation that come from its rollouts. docs/runs.md defines each.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "rollout/record/rollout.h"

namespace baton {

using Metrics = std::map<std::string, double>;

// A rollout passes if its reward is at least this.
inline constexpr double kPassingReward = 1;

double Mean(std::span<const double> values);

// Of a sample (n - 1). Exactly 0 when the values are equal or fewer than two.
double StandardDeviation(std::span<const double> values);

// The chance that `k` of `samples` rollouts, drawn without replacement, include one of the `passes`.
double PassAtK(int samples, int passes, int k);

class RolloutStatistics {
 public:
  void Add(const Rollout& rollout);

  // A metric that is undefined, such as the mean of no rewards, is left out.
  Metrics ForStep() const;
  Metrics ForEvaluation() const;

 private:
  Metrics Common() const;

  std::map<uint64_t, std::vector<double>> group_rewards_;
  std::map<proto::EndReason, int64_t> end_reasons_;
  std::map<std::string, int64_t> hacks_by_kind_;
  int64_t reviewed_ = 0;
  int64_t flagged_ = 0;
  int64_t rollouts_ = 0;
  int64_t retries_ = 0;
  int64_t rebuilds_ = 0;
  int64_t turns_ = 0;
  int64_t unparsed_calls_ = 0;
  int64_t sampled_tokens_ = 0;
  double tool_seconds_ = 0;
  double verifier_seconds_ = 0;
  std::vector<PhaseTimes> times_;
};

}  // namespace baton
