#include "rollout/diagnosis/diagnosis.h"

#include <cmath>
#include <functional>

#include "absl/strings/str_split.h"
#include "base/random.h"
#include "base/testing.h"
#include "rollout/diagnosis/diagnosis_report.h"
#include "rollout/record/moments.h"

namespace baton {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Values = google::protobuf::Map<std::string, double>;

constexpr int kGroups = 16;
constexpr int kGroupSize = 8;

// A run whose rollouts pass with the given chance, which is a function of how far along it is, from 0 to 1.
RunHistory Simulate(const std::function<double(double)>& chance, const std::map<std::string, double>& overrides = {},
                    int steps = 40, uint64_t seed = 1) {
  RunHistory history;
  history.summary.run.mutable_job()->mutable_model()->set_path("model");
  uint64_t draws = 0;
  for (int step = 1; step <= steps; ++step) {
    double passes = 0;
    double equal_groups = 0;
    for (int group = 0; group < kGroups; ++group) {
      int passed = 0;
      for (int i = 0; i < kGroupSize; ++i) passed += RandomUnit(seed, draws++) < chance(1.0 * step / steps) ? 1 : 0;
      passes += passed;
      equal_groups += passed % kGroupSize == 0 ? 1 : 0;
    }
    std::map<std::string, double> metrics = overrides;
    metrics.insert({{"reward_mean", passes / (kGroups * kGroupSize)},
                    {"frac_reward_zero_std", equal_groups / kGroups},
                    {"rollouts", kGroups * kGroupSize},
                    {"entropy", 1},
                    {"loss", 0},
                    {"turns_mean", 3},
                    {"truncated_fraction", 0.05},
                    {"unparsed_call_fraction", 0.02},
                    {"staleness_mean", 0},
                    {"logprob_gap_mean", 0.002},
                    {"hack_rate", 0.005},
                    {"tool_seconds_mean", 1},
                    {"time/episode_sampling", 5},
                    {"time/episode_sandbox", 2},
                    {"time/episode_verifier", 1},
                    {"time/episode_median", 8},
                    {"time/episode_max", 12},
                    {"time/rollout", 12},
                    {"time/train", 4},
                    {"time/step", 16}});
    history.steps.Add(step, 0, Values(metrics.begin(), metrics.end()));
  }
  return history;
}

double Rising(double progress) { return 0.2 + 0.6 * progress; }
double Flat(double) { return 0.3; }
double Never(double) { return 0; }

proto::Job& JobOf(RunHistory& history) { return *history.summary.run.mutable_job(); }

void Ramp(RunHistory& history, const std::string& name, double from, double to) {
  std::vector<double>& values = history.steps.metrics[name];
  values.resize(history.steps.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = from + (to - from) * std::min(1.0, 2.0 * i / values.size());
}

// Also checks that every key that is named is one of the job's.
std::vector<std::string> Causes(const RunHistory& history) {
  const Diagnosis diagnosis = Diagnose(history);
  std::vector<Cause> causes = diagnosis.findings;
  if (diagnosis.bottleneck) causes.push_back(*diagnosis.bottleneck);
  for (const Cause& cause : causes) {
    for (const std::string& key : cause.keys) {
      const google::protobuf::Descriptor* table = proto::Job::descriptor();
      for (const std::string_view part : absl::StrSplit(key, '.')) {
        const auto* field = table == nullptr ? nullptr : table->FindFieldByName(part);
        EXPECT_NE(field, nullptr) << key;
        table = field == nullptr ? nullptr : field->message_type();
      }
    }
  }
  EXPECT_THAT(DiagnosisText(history.summary, diagnosis), testing::Not(HasSubstr("nan")));
  std::vector<std::string> names;
  names.reserve(diagnosis.findings.size());
  for (const Cause& cause : diagnosis.findings) names.push_back(cause.name);
  return names;
}

proto::Moment At(int64_t seconds, proto::Moment moment) {
  moment.set_unix_millis(1000 * seconds);
  return moment;
}

proto::Moment Ended(proto::Progress::State state) {
  proto::Progress progress;
  progress.set_state(state);
  return EndMoment(progress);
}

proto::Moment Joined(uint64_t epoch) {
  proto::JoinRequest worker;
  worker.set_inference(true);
  worker.set_trainer(true);
  return JoinMoment(epoch, worker);
}

TEST(DiagnosisTest, ARunThatLearnsGetsNoAlarmAtAnyLength) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const int steps = 1 + static_cast<int>(seed % 60);
    const RunHistory history = Simulate(Rising, {}, steps, seed);
    EXPECT_THAT(Causes(history), IsEmpty()) << seed;
    if (steps >= 12) {
      EXPECT_EQ(TrendOf(history), Trend::kImproving) << seed;
    }
  }
}

TEST(DiagnosisTest, NoiseIsSeldomTakenForATrend) {
  int falling = 0;
  int improving = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const Trend trend = TrendOf(Simulate(Flat, {}, 6 + static_cast<int>(seed % 60), seed));
    falling += trend == Trend::kFalling ? 1 : 0;
    improving += trend == Trend::kImproving ? 1 : 0;
  }
  EXPECT_LE(falling, 3);
  EXPECT_LE(improving, 9);
}

TEST(DiagnosisTest, ARunThatHasLearnedEverythingGetsNoAlarm) {
  RunHistory history = Simulate([](double progress) { return 0.3 + 2 * progress; });
  Ramp(history, "entropy", 1, 0.01);
  EXPECT_EQ(TrendOf(history), Trend::kSaturated);
  EXPECT_THAT(Causes(history), IsEmpty());
}

TEST(DiagnosisTest, ARunWithNoStepsGetsNoAlarmUnlessItsRolloutsFail) {
  RunHistory history;
  EXPECT_THAT(Causes(history), IsEmpty());
  history.summary.progress.mutable_position()->set_task_errors(24);
  history.summary.progress.set_state(proto::Progress::FAILED);
  EXPECT_THAT(Causes(history), ElementsAre("job_failed", "broken_tasks"));
}

TEST(DiagnosisTest, TellsApartTheReasonsForEqualRewards) {
  const auto summary = [](const RunHistory& history) {
    EXPECT_THAT(Causes(history), ElementsAre("no_reward_variance"));
    return Diagnose(history).findings.at(0).summary;
  };
  EXPECT_THAT(summary(Simulate(Never)), HasSubstr("too hard"));
  EXPECT_THAT(summary(Simulate([](double) { return 1; })), HasSubstr("too easy"));
  RunHistory history = Simulate(Flat, {{"frac_reward_zero_std", 1}});
  EXPECT_THAT(summary(history), HasSubstr("same reward"));
  JobOf(history).mutable_agent()->set_temperature(0.1);
  EXPECT_THAT(summary(history), HasSubstr("too cold"));
  JobOf(history).mutable_train()->set_group_size(1);
  EXPECT_THAT(summary(history), HasSubstr("group of one"));
}

TEST(DiagnosisTest, RefilledGroupsDoNotCountAsIdle) {
  EXPECT_THAT(Causes(Simulate(Flat, {{"frac_reward_zero_std", 0.875}, {"groups_replaced", 14}})),
              ElementsAre("weak_signal"));
}

TEST(DiagnosisTest, EachFaultOfAMetricIsNamedAlone) {
  const std::vector<std::pair<std::string, std::map<std::string, double>>> faults = {
      {"truncated", {{"truncated_fraction", 0.3}}},
      {"turn_limit", {{"end_reason/turn_limit", 0.9}}},
      {"time_limit", {{"end_reason/time_limit", 0.6}}},
      {"environment_crashes", {{"end_reason/environment_crash", 0.4}}},
      {"malformed_calls", {{"unparsed_call_fraction", 0.4}}},
      {"infrastructure_failures", {{"infra_failures", 20}}},
      {"broken_tasks", {{"task_errors", 16}}},
      {"reward_hacking", {{"hack_rate", 0.4}, {"hack_rate/secret_read", 0.4}}},
      {"stale_tokens", {{"stale_token_fraction", 0.4}, {"staleness_mean", 2}}},
      {"sampler_trainer_gap", {{"logprob_gap_mean", 0.08}}},
      {"sampler_trainer_gap", {{"logprob_gap_mean", 0.2}, {"staleness_mean", 3}}},
      {"learning_rate_too_high", {{"loss", NAN}}},
      {"weak_signal", {}}};
  for (const auto& [cause, metrics] : faults) EXPECT_THAT(Causes(Simulate(Flat, metrics)), ElementsAre(cause));
}

TEST(DiagnosisTest, LesserFaultsAreLeftAloneWhileTheRewardRises) {
  EXPECT_THAT(Causes(Simulate(Rising, {{"truncated_fraction", 0.3}, {"staleness_mean", 2}, {"logprob_gap_mean", 0.2}})),
              IsEmpty());
  EXPECT_THAT(Causes(Simulate(Rising, {{"hack_rate", 0.5}})), ElementsAre("reward_hacking"));
}

TEST(DiagnosisTest, ACauseComesBeforeWhatItExplains) {
  const RunHistory cut =
      Simulate(Never, {{"truncated_fraction", 1}, {"end_reason/context_limit", 0.9}, {"end_reason/token_limit", 0.1}});
  EXPECT_THAT(Causes(cut), ElementsAre("truncated", "no_reward_variance"));
  EXPECT_EQ(Diagnose(cut).findings.at(0).keys.at(0), "agent.max_context");
  EXPECT_THAT(Causes(Simulate(Never, {{"turns_mean", 1}, {"tool_seconds_mean", 0}})),
              ElementsAre("no_tool_calls", "no_reward_variance"));
}

TEST(DiagnosisTest, NamesOnlyKeysThatHaveAnEffect) {
  RunHistory history = Simulate(Flat, {{"task_errors", 16}, {"end_reason/time_limit", 0.6}});
  history.has_harbor_tasks = true;
  JobOf(history).mutable_agent()->set_kind("harness");
  ASSERT_THAT(Causes(history), ElementsAre("broken_tasks", "time_limit"));
  EXPECT_EQ(Diagnose(history).findings[0].keys[0], "agent.command");
  EXPECT_THAT(Diagnose(history).findings[1].keys, ElementsAre("tasks.timeout_multiplier", "agent.command"));
}

TEST(DiagnosisTest, FindsACollapseOfEntropy) {
  RunHistory history = Simulate([](double progress) { return std::min(0.5, 0.2 + progress); });
  Ramp(history, "entropy", 1, 0.02);
  Ramp(history, "frac_reward_zero_std", 0.2, 0.95);
  EXPECT_EQ(TrendOf(history), Trend::kLevelled);
  EXPECT_THAT(Causes(history), ElementsAre("entropy_collapse"));
}

TEST(DiagnosisTest, JudgesTheLearningRate) {
  RunHistory history = Simulate(Flat);
  JobOf(history).mutable_train()->set_learning_rate(1e-8);
  EXPECT_THAT(Causes(history), ElementsAre("learning_rate_too_low"));
  JobOf(history).mutable_train()->set_learning_rate(1e-2);
  Ramp(history, "entropy", 1, 6);
  EXPECT_THAT(Causes(history), ElementsAre("learning_rate_too_high"));
  EXPECT_THAT(Causes(Simulate([](double progress) { return progress < 0.7 ? 0.2 + progress : 0.2; })),
              ElementsAre("learning_rate_too_high"));
}

TEST(DiagnosisTest, SuddenBabblingIsDamageEvenIfItIsRewarded) {
  RunHistory history = Simulate([](double progress) { return progress < 0.05 ? 0.6 : 1; }, {{"truncated_fraction", 1}});
  history.steps.metrics["truncated_fraction"].front() = 0;
  EXPECT_THAT(Causes(history), ElementsAre("learning_rate_too_high", "truncated"));
  Ramp(history, "truncated_fraction", 0, 0.6);
  EXPECT_THAT(Causes(history), ElementsAre("truncated"));
}

TEST(DiagnosisTest, FindsOverfittingAndShuffledRewards) {
  RunHistory history = Simulate(Rising);
  for (const double reward : {0.3, 0.6, 0.25}) {
    const std::map<std::string, double> metrics = {{"reward_mean", reward}, {"reward_std", 0.5}, {"rollouts", 200}};
    history.evaluations.Add(0, 0, Values(metrics.begin(), metrics.end()));
  }
  EXPECT_THAT(Causes(history), ElementsAre("overfitting"));
  JobOf(history).mutable_train()->set_shuffle_rewards(true);
  EXPECT_THAT(Causes(history), Contains("shuffled_rewards"));
}

TEST(DiagnosisTest, NamesTheBottleneck) {
  const std::map<std::string, std::map<std::string, double>> cases = {
      {"sampling", {}},
      {"commands", {{"time/episode_sandbox", 20}, {"tool_seconds_mean", 19}}},
      {"sandboxes", {{"time/episode_sandbox", 20}}},
      {"verifier", {{"time/episode_verifier", 20}}},
      {"training", {{"time/train", 40}, {"time/step", 52}}}};
  for (const auto& [part, metrics] : cases) {
    const RunHistory history = Simulate(Rising, metrics);
    EXPECT_THAT(Causes(history), IsEmpty());
    EXPECT_EQ(Diagnose(history).bottleneck.value_or(Cause()).name, part);
  }
  EXPECT_THAT(Causes(Simulate(Rising, {{"time/episode_median", 2}})), ElementsAre("stragglers"));
  EXPECT_THAT(Causes(Simulate(Rising, {{"time/ledger", 14}})), ElementsAre("slow_disk"));
}

TEST(TimelineTest, EndsAKilledSessionAndItsLeasesWhenItWasLastActive) {
  const std::vector<proto::Moment> moments = {At(10, StartMoment(0)),
                                              At(11, Joined(2)),
                                              At(20, Ended(proto::Progress::PREEMPTED)),
                                              At(100, StartMoment(20000)),
                                              At(101, Joined(4)),
                                              At(200, StartMoment(110000)),
                                              At(201, Joined(6)),
                                              At(202, RewindMoment(6, 10, 2))};
  RunHistory history = Simulate(Rising);
  history.timeline = FoldMoments(moments, history.summary.run, /*live=*/true, 210000);
  using testing::FieldsAre;
  EXPECT_THAT(history.timeline.sessions,
              ElementsAre(FieldsAre(10000, 20000, "preempted"), FieldsAre(100000, 110000, "killed"),
                          FieldsAre(200000, 210000, "running")));
  EXPECT_EQ(history.timeline.leases.at(1).end, 110000);
  EXPECT_EQ(history.timeline.redone_updates, 2);
  EXPECT_THAT(Causes(history), ElementsAre("preemption"));
  EXPECT_EQ(FoldMoments(moments, history.summary.run, /*live=*/false, 0).sessions.back().outcome, "killed");
}

TEST(TimelineTest, ShowsAJobThatWaitsForAWorker) {
  const std::vector<proto::Moment> moments = {At(10, StartMoment(0)), At(11, Joined(2)),
                                              At(50, MomentOf(proto::Moment::WORKER_LEFT, 2))};
  RunHistory history = Simulate(Rising);
  history.timeline = FoldMoments(moments, history.summary.run, /*live=*/true, 300000);
  EXPECT_THAT(Causes(history), ElementsAre("no_workers"));
}

}  // namespace
}  // namespace baton
