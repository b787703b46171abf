// What goes wrong between rewards and weights: there is no gradient, a wrong one, or a step of the wrong size.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "rollout/diagnosis/causes.h"
#include "rollout/record/statistics.h"

namespace baton {
namespace {

// Below this many groups, all may lack a signal by chance.
constexpr double kFewestGroups = 6;
constexpr size_t kFewestStepsForFlatness = 20;

// The rate that large models are trained with.
double UsualRate(const proto::Job::Train& train) { return train.lora().rank() > 0 ? 1e-5 : 1e-6; }

// Adam moves a weight by about the learning rate in a step, whatever the size of the gradient.
double Reach(const Symptoms& run) {
  return run.job().train().learning_rate() * static_cast<double>(run.curves().size());
}

// An external trainer may use any rate.
bool HasHardlyMoved(const Symptoms& run) {
  return !run.job().trainer().external() && Reach(run) < 50 * UsualRate(run.job().train());
}

// "" if the policy looks intact. It is compared with the first step, since one update can be enough.
std::string SignOfDamage(const Symptoms& run) {
  for (const char* name : {"loss", "grad_norm"}) {
    if (std::ranges::any_of(run.LatestValues(name), [](double value) { return std::isinf(value); })) {
      return absl::StrCat(name, " is not finite.");
    }
  }
  if (run.history().summary.progress.error().find("try a lower learning rate") != std::string::npos) {
    return "The loss or the gradient is not finite.";
  }
  if (run.curves().size() < 3 || HasHardlyMoved(run)) return "";
  const auto change = [&](const char* name) {
    return absl::StrCat(name, " went from ", Figure(run.First(name)), " in the first step to ",
                        Figure(run.Latest(name)), " ", run.Lately(), ".");
  };
  // Replies that lengthen over many steps are learning. Within two, they are babbling, which may even earn a reward.
  for (const char* name : {"truncated_fraction", "unparsed_call_fraction"}) {
    if (run.Early(name) > run.First(name) + 0.2 && run.Latest(name) > run.First(name) + 0.5) return change(name);
  }
  if (run.trend() == Trend::kImproving || run.trend() == Trend::kSaturated) return "";
  if (run.Latest("entropy") > 2.5 * run.First("entropy") + 0.3) return change("entropy");
  if (run.Latest("unparsed_call_fraction") > run.First("unparsed_call_fraction") + 0.3) {
    return change("unparsed_call_fraction");
  }
  // A penalty lowers the reward as hacks grow, and that is no fault of the optimiser.
  if (run.Latest("hack_rate") >= 0.1) return "";
  const bool first_step_is_telling =
      run.job().train().prompts_per_step() >= 4 && run.First("frac_reward_zero_std") <= 0.5;
  if (first_step_is_telling && run.First("reward_mean") > 0 &&
      run.Latest("reward_mean") < 0.1 * run.First("reward_mean")) {
    return change("reward_mean");
  }
  if (run.trend() != Trend::kFalling) return "";
  const std::span<const double> rewards = run.curves()["reward_mean"];
  return absl::StrCat("The reward fell from ",
                      Figure(BestMean(rewards, std::max<size_t>(1, WindowOf(rewards.size()) / 2))), " at its best to ",
                      Figure(run.Latest("reward_mean")), " ", run.Lately(), ".");
}

Cause ExplainEqualRewards(const Symptoms& run) {
  const double reward = run.Latest("reward_mean");
  const double entropy = run.Latest("entropy");
  const std::string evidence =
      absl::StrCat("In ", Percent(run.Latest("frac_reward_zero_std")), " of groups every rollout got the same reward ",
                   run.Lately(), ", and such a group gives no gradient. The mean reward is ", Figure(reward), ".");
  const auto equal_rewards = [&](const char* summary, std::string advice, std::vector<std::string> keys) {
    return Cause{"no_reward_variance", summary, evidence, std::move(advice), std::move(keys)};
  };
  if (run.job().train().group_size() == 1) {
    return equal_rewards("A group of one has no baseline", "Sample each prompt several times.", {"train.group_size"});
  }
  if (run.job().agent().temperature() <= 0.3) {
    return equal_rewards(
        "Sampling is too cold for a group's rollouts to differ",
        absl::StrCat("The temperature is ", run.job().agent().temperature(), ". RL usually samples near 1."),
        {"agent.temperature"});
  }
  if (run.trend() == Trend::kSaturated) {
    return equal_rewards("The tasks are too easy",
                         "Use harder tasks, and check with the `noop` agent that the verifier can fail.",
                         {"tasks.path"});
  }
  if (entropy < 0.3 * run.First("entropy")) {
    return {.name = "entropy_collapse",
            .summary = "The policy has stopped exploring",
            .evidence = absl::StrCat("Entropy fell from ", Figure(run.First("entropy")), " to ", Figure(entropy),
                                     " nats a token. ", evidence),
            .advice = "Go back to an earlier checkpoint, with a lower learning rate, a KL term or hotter sampling.",
            .keys = {"train.learning_rate", "train.kl_weight", "agent.temperature", "train.clip_high"}};
  }
  if (reward <= 0.1 * kPassingReward) {
    return equal_rewards(
        "The tasks are too hard",
        "Check with the `oracle` agent that the verifier can pass. Then add easier tasks, partial credit "
        "or a warm start, or take larger groups so that some rollout succeeds.",
        {"tasks.path", "warm_start.path", "train.group_size", "train.refill_groups"});
  }
  return equal_rewards(
      "Each task always gets the same reward",
      "Replace groups that have no signal, take larger ones, or choose tasks that the model passes only "
      "some of the time.",
      {"train.refill_groups", "train.group_size", "agent.temperature"});
}

void FindEqualRewards(const Symptoms& run, std::vector<Cause>& findings) {
  const double groups = SumOf(run.LatestValues("rollouts")) / run.job().train().group_size();
  // What was refilled was not trained on.
  const double replaced = SumOf(run.LatestValues("groups_replaced"));
  const double idle = (run.Latest("frac_reward_zero_std") * groups - replaced) / (groups - replaced);
  const bool has_learned_all = run.trend() == Trend::kSaturated && run.First("reward_mean") < 0.9 * kPassingReward;
  if (groups < kFewestGroups || has_learned_all || run.trend() == Trend::kImproving) return;
  if (idle >= (run.is_stuck() && groups >= 4 * kFewestGroups ? 0.8 : 0.95))
    findings.push_back(ExplainEqualRewards(run));
}

void FindOffPolicyData(const Symptoms& run, std::vector<Cause>& findings) {
  const double staleness = run.Latest("staleness_mean");
  if (const double masked = run.Latest("stale_token_fraction"); masked >= 0.1) {
    findings.push_back(
        {.name = "stale_tokens",
         .summary = "Many tokens are too old to train on",
         .evidence = absl::StrCat(Percent(masked), " of sampled tokens were masked ", run.Lately(),
                                  ", for being more than ", run.job().train().max_staleness(), " steps old."),
         .advice = "Make steps wait for slow groups, or allow older tokens.",
         .keys = {"train.straggler_share", "train.max_staleness"}});
  }
  const double gap = run.Latest("logprob_gap_mean");
  const std::string evidence =
      absl::StrCat("Their log-probabilities differ by ", Figure(gap), " a token ", run.Lately());
  if (staleness == 0 && gap >= 0.05) {
    findings.push_back({.name = "sampler_trainer_gap",
                        .summary = "The sampler and the trainer disagree",
                        .evidence = evidence + ", under the same weights.",
                        .advice =
                            "The trainer is not learning from what was sampled. Take out each approximation in turn. "
                            "An external engine or trainer must use the same temperature, top-p and precision.",
                        .keys = {"train.routing_replay", "model.kv", "worker.replay"}});
  } else if (staleness > 0 && gap >= (run.is_stuck() ? 0.1 : 0.3) && run.trend() != Trend::kSaturated) {
    findings.push_back({.name = "sampler_trainer_gap",
                        .summary = "The trainer has moved far from the weights that sampled",
                        .evidence = absl::StrCat(evidence, ", with tokens ", Figure(staleness), " steps old."),
                        .advice = "Train on fresher tokens, or take smaller steps.",
                        .keys = {"train.max_staleness", "train.learning_rate"}});
  }
}

void FindTinySteps(const Symptoms& run, std::vector<Cause>& findings) {
  const proto::Job::Train& train = run.job().train();
  const size_t steps = run.curves().size();
  const double rate = train.learning_rate();
  const bool is_too_low = run.is_stuck() && (rate < UsualRate(train) || steps >= kFewestStepsForFlatness);
  if (!HasHardlyMoved(run) || steps == 0 || !(is_too_low || rate == 0)) return;
  findings.push_back({.name = "learning_rate_too_low",
                      .summary = "The weights have hardly moved",
                      .evidence = absl::StrCat("At a learning rate of ", Figure(rate), ", ", steps,
                                               " steps move a weight by about ", Figure(Reach(run)), " at most."),
                      .advice = train.lora().rank() > 0
                                    ? "Raise it, or run longer. LoRA wants ten times the rate of all weights."
                                    : "Raise it, or run longer. Small models want higher rates.",
                      .keys = {"train.learning_rate", "train.steps"}});
}

void FindOverfitting(const Symptoms& run, std::vector<Cause>& findings) {
  const Curves& evaluations = run.history().evaluations;
  const std::span<const double> held_out = evaluations["reward_mean"];
  if (held_out.size() < 2 || run.is_stuck() || !(run.Latest("reward_mean") > run.Early("reward_mean"))) return;
  const double best = BestMean(held_out, 1);
  const double deviation = BestMean(evaluations["reward_std"], 1);
  const double rollouts = evaluations["rollouts"].back();
  if (!(rollouts >= 20 && best - held_out.back() > 4 * deviation * std::sqrt(2 / rollouts))) return;
  findings.push_back(
      {.name = "overfitting",
       .summary = "Held-out reward falls while training reward rises",
       .evidence = absl::StrCat("It was ", Figure(best), " at its best, and is now ", Figure(held_out.back()), "."),
       .advice = "Train on more tasks, hold the policy nearer its start, or stop earlier.",
       .keys = {"tasks.path", "train.kl_weight", "eval.stop_at"}});
}

}  // namespace

std::optional<Cause> FindDivergence(const Symptoms& run) {
  const std::string sign = run.trains() ? SignOfDamage(run) : "";
  if (sign.empty()) return std::nullopt;
  return Cause{.name = "learning_rate_too_high",
               .summary = "The updates are damaging the policy",
               .evidence = absl::StrCat(sign, " The learning rate is ", Figure(run.job().train().learning_rate()), "."),
               .advice =
                   "Start again, or branch from a checkpoint before the damage, with a rate 3 to 10 times lower. A "
                   "warm-up and larger batches help too.",
               .keys = {"train.learning_rate", "train.warmup_steps", "train.prompts_per_step"}};
}

void FindLearningCauses(const Symptoms& run, std::vector<Cause>& findings) {
  if (run.job().train().shuffle_rewards()) {
    findings.push_back({.name = "shuffled_rewards",
                        .summary = "Rewards are shuffled between rollouts",
                        .evidence = "train.shuffle_rewards is true.",
                        .advice = "This is the control experiment, in which there is nothing to learn.",
                        .keys = {"train.shuffle_rewards"}});
  }
  FindEqualRewards(run, findings);
  FindOffPolicyData(run, findings);
  FindTinySteps(run, findings);
  FindOverfitting(run, findings);
  if (!findings.empty() || run.trend() != Trend::kFlat || run.curves().size() < kFewestStepsForFlatness) return;
  findings.push_back(
      {.name = "weak_signal",
       .summary = "Nothing is broken, but the steps are too small or too noisy",
       .evidence = absl::StrCat(Percent(1 - run.Latest("frac_reward_zero_std")),
                                " of groups give a gradient, in steps of ", Figure(run.Latest("rollouts")),
                                " rollouts at a learning rate of ", Figure(run.job().train().learning_rate()), "."),
       .advice = "Try a higher learning rate, larger batches or more steps. Check that the reward depends on what the "
                 "agent does.",
       .keys = {"train.learning_rate", "train.prompts_per_step", "train.steps"}});
}

}  // namespace baton
