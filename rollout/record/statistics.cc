#include "rollout/record/statistics.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace baton {
namespace {

void AddTimes(const std::vector<PhaseTimes>& times, Metrics& metrics) {
  if (times.empty()) return;
  const double count = times.size();
  std::vector<double> episodes;
  for (const PhaseTimes& time : times) {
    metrics["time/episode_sampling"] += time.sampling_seconds / count;
    metrics["time/episode_sandbox"] += time.sandbox_seconds / count;
    metrics["time/episode_verifier"] += time.verifier_seconds / count;
    episodes.push_back(time.seconds());
  }
  std::ranges::sort(episodes);
  metrics["time/episode_median"] = episodes[(episodes.size() - 1) / 2];
  metrics["time/episode_max"] = episodes.back();
}

}  // namespace

double Mean(std::span<const double> values) { return std::reduce(values.begin(), values.end()) / values.size(); }

double StandardDeviation(std::span<const double> values) {
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) return 0;
  const double mean = Mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / (values.size() - 1));
}

double PassAtK(int samples, int passes, int k) {
  double all_fail = 1;
  for (int i = 0; i < k; ++i) all_fail *= static_cast<double>(std::max(samples - passes - i, 0)) / (samples - i);
  return 1 - all_fail;
}

void RolloutStatistics::Add(const Rollout& rollout) {
  std::vector<double>& rewards = group_rewards_[rollout.dispatched.group()];
  if (rollout.reward()) rewards.push_back(*rollout.reward());
  ++rollouts_;
  rebuilds_ += rollout.rebuilds;
  ++end_reasons_[rollout.end_reason()];
  retries_ += rollout.dispatched.attempt();
  turns_ += std::ssize(rollout.turns);
  unparsed_calls_ += std::ranges::count_if(rollout.turns, [](const Turn& turn) { return turn.reply.unparsed_call(); });
  sampled_tokens_ += rollout.SampledTokens();
  tool_seconds_ += rollout.CommandSeconds();
  times_.push_back(rollout.times);
  if (!rollout.verdict) return;
  verifier_seconds_ += rollout.verdict->verifier().seconds();
  reviewed_ += rollout.verdict->has_review();
  flagged_ += rollout.verdict->review().flagged();
  for (const std::string& kind : rollout.verdict->review().kinds()) ++hacks_by_kind_[kind];
}

Metrics RolloutStatistics::Common() const {
  const auto ended = [&](proto::EndReason reason) {
    return end_reasons_.contains(reason) ? end_reasons_.at(reason) : 0;
  };
  const double rollouts = rollouts_;
  Metrics metrics = {{"rollouts", rollouts},
                     {"turns_mean", turns_ / rollouts},
                     {"response_length_mean", sampled_tokens_ / rollouts},
                     {"truncated_fraction", (ended(proto::TOKEN_LIMIT) + ended(proto::CONTEXT_LIMIT)) / rollouts},
                     {"unparsed_call_fraction", unparsed_calls_ / std::max<double>(turns_, 1)},
                     {"tool_seconds_mean", tool_seconds_ / rollouts},
                     {"verifier_seconds_mean", verifier_seconds_ / rollouts},
                     {"infra_failures", retries_ + ended(proto::INFRA_FAILURE)},
                     {"sandboxes_rebuilt", rebuilds_},
                     {"task_errors", ended(proto::TASK_ERROR)}};
  for (int reason = proto::FINISHED; reason <= proto::ENVIRONMENT_CRASH; ++reason) {
    metrics["end_reason/" + EndReasonName(proto::EndReason(reason))] = ended(proto::EndReason(reason)) / rollouts;
  }
  AddTimes(times_, metrics);
  const double reviewed = reviewed_;
  if (reviewed > 0) metrics["hack_rate"] = flagged_ / reviewed;
  for (const auto& [kind, count] : hacks_by_kind_) metrics["hack_rate/" + kind] = count / reviewed;
  std::vector<double> rewards;
  for (const auto& [id, group] : group_rewards_) rewards.insert(rewards.end(), group.begin(), group.end());
  if (!rewards.empty()) {
    metrics["reward_mean"] = Mean(rewards);
    metrics["reward_std"] = StandardDeviation(rewards);
  }
  return metrics;
}

Metrics RolloutStatistics::ForStep() const {
  Metrics metrics = Common();
  const double no_signal =
      std::ranges::count_if(group_rewards_, [](const auto& group) { return StandardDeviation(group.second) == 0; });
  metrics["frac_reward_zero_std"] = no_signal / group_rewards_.size();
  return metrics;
}

Metrics RolloutStatistics::ForEvaluation() const {
  Metrics metrics = Common();
  const int samples = rollouts_ / std::ssize(group_rewards_);
  for (int power = 1; power < 2 * samples; power *= 2) {
    const int k = std::min(power, samples);
    std::vector<double> chances;
    for (const auto& [id, group] : group_rewards_) {
      const int passes = std::ranges::count_if(group, [](double reward) { return reward >= kPassingReward; });
      if (std::ssize(group) >= k) chances.push_back(PassAtK(group.size(), passes, k));
    }
    if (!chances.empty()) metrics[absl::StrCat("pass@", k)] = Mean(chances);
  }
  return metrics;
}

}  // namespace baton
