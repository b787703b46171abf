// The rules behind Diagnose.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rollout/diagnosis/diagnosis.h"

namespace baton {

// A run as the rules see it. For one that only evaluates, the evaluation stands in for a step.
class Symptoms {
 public:
  explicit Symptoms(const RunHistory& history);

  const RunHistory& history() const { return history_; }
  const proto::Job& job() const { return history_.summary.run.job(); }
  const Curves& curves() const { return trains() ? history_.steps : history_.evaluations; }
  bool trains() const { return history_.summary.run.kind() == proto::Run::TRAIN; }
  Trend trend() const { return trend_; }

  // Whether the reward is known not to be rising. Lesser faults count only then.
  bool is_stuck() const { return trend_ == Trend::kFlat || trend_ == Trend::kLevelled || trend_ == Trend::kFalling; }

  // A metric in the latest steps, its mean there, its mean in the first steps, and its very first value. Each number is
  // NaN where there is none.
  std::span<const double> LatestValues(std::string_view name) const;
  double Latest(std::string_view name) const { return MeanOf(LatestValues(name)); }
  double Early(std::string_view name) const;
  double First(std::string_view name) const;

  // "in the last 5 steps".
  std::string Lately() const;

 private:
  const RunHistory& history_;
  const Trend trend_;
};

std::string Percent(double share);
std::string Figure(double value);
std::string Span(double seconds);

// Each adds what it finds, in order.
void FindEpisodeCauses(const Symptoms& run, std::vector<Cause>& findings);
void FindLearningCauses(const Symptoms& run, std::vector<Cause>& findings);
void FindSpeedCauses(const Symptoms& run, std::vector<Cause>& findings);

// Empty unless the updates are wrecking the policy, which would explain most other findings.
std::optional<Cause> FindDivergence(const Symptoms& run);

void AccountForTime(const Symptoms& run, Diagnosis& diagnosis);

}  // namespace baton
