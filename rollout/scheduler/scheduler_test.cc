#include "rollout/scheduler/scheduler.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>

#include "base/random.h"
#include "base/testing.h"
#include "rollout/scheduler/simulation.h"

namespace baton {
namespace {

using ::testing::ElementsAre;

History Finish(const Scenario& scenario) {
  absl::StatusOr<History> history = Simulate(scenario);
  EXPECT_OK(history);
  return history.ok() ? *std::move(history) : History();
}

int64_t Staleness(const History::Rollout& rollout) { return rollout.trained_at_step - 1 - rollout.dispatched.step(); }

// To replay one: tools/bazel test //rollout/scheduler:scheduler_test --test_env=BATON_SEED=N
TEST(SchedulerTest, KeepsItsPromisesThrough100000FaultSchedules) {
  const char* chosen = std::getenv("BATON_SEED");
  const uint64_t first = chosen == nullptr ? 0 : std::stoull(chosen);
  const uint64_t count = chosen == nullptr ? 100'000 : 1;
  uint64_t given_up = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const absl::StatusOr<History> history = Simulate(RandomScenario(seed));
    ASSERT_TRUE(history.ok()) << "BATON_SEED=" << seed << ": " << history.status();
    given_up += !history->health.ok();
  }
  EXPECT_LE(given_up, 1 + count / 1000);
}

TEST(SchedulerTest, ASeedReplaysItsSchedule) {
  const auto trace = [](uint64_t seed) {
    const History history = Finish(RandomScenario(seed));
    std::string text = absl::FormatDuration(history.time);
    for (const auto& rollout : history.rollouts) text += rollout.dispatched.SerializeAsString() + rollout.fate;
    return text;
  };
  EXPECT_EQ(trace(7), trace(7));
  EXPECT_NE(trace(7), trace(8));
}

TEST(SchedulerTest, WithStalenessZeroRestartsChangeNeitherThePromptsNorTheSeedsThatAreTrained) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    const auto trained = [&](double crash_chance) {
      Scenario scenario = RandomScenario(seed);
      scenario.config.max_staleness = 0;
      scenario.seed += crash_chance > 0;
      scenario.crash_chance = crash_chance;
      scenario.adjust_chance = 0;
      const History history = Finish(scenario);
      std::set<std::tuple<int64_t, int64_t, uint64_t>> samples;
      for (const auto& rollout : history.rollouts) {
        if (rollout.fate != "trained") continue;
        EXPECT_EQ(Staleness(rollout), 0);
        samples.emplace(rollout.trained_at_step, rollout.dispatched.task(), rollout.dispatched.seed());
      }
      return std::pair(samples, history.evaluated_steps);
    };
    EXPECT_EQ(trained(0), trained(0.3));
  }
}

// Each batch's rollouts in order, the filtered ones last.
std::string DescribeBatches(const History& history) {
  std::string text;
  for (const PlannedUpdate& update : history.updates) {
    for (const RolloutGroups& groups : {update.groups, update.filtered}) {
      for (const uint64_t id : std::views::join(groups)) {
        const proto::Dispatched& dispatched = history.rollouts[id].dispatched;
        absl::StrAppend(&text, dispatched.task(), "/", dispatched.sample(), "/", dispatched.seed(), " ");
      }
      text += "\n";
    }
  }
  return text;
}

// The same job with other timing, crashes, caps, and failures that a retry overcomes.
Scenario Disturbed(Scenario scenario, uint64_t salt) {
  scenario.seed = RandomBits(scenario.seed, salt);
  scenario.crash_chance = 0.3;
  scenario.config.max_in_flight = 1 + scenario.seed % 16;
  if (!scenario.config.stop_at) scenario.config.eval_every = salt % 3;
  scenario.judge = [calm = scenario](const proto::Dispatched& dispatched) {
    const bool fails = RandomUnit(calm.seed + dispatched.attempt(), dispatched.seed()) < 0.3;
    return fails && dispatched.attempt() < calm.config.max_retries ? Outcome{.retryable = true}
                                                                   : calm.judge(dispatched);
  };
  return scenario;
}

TEST(SchedulerTest, ADeterministicJobsBatchesDoNotDependOnTheSchedule) {
  int compared = 0;
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    Scenario calm = RandomScenario(seed);
    calm.config.deterministic = true;
    calm.config.max_staleness = 0;
    calm.crash_chance = calm.adjust_chance = 0;
    const History expected = Finish(calm);
    std::set<uint64_t> seeds;
    for (const History::Rollout& rollout : expected.rollouts) {
      ASSERT_EQ(seeds.insert(rollout.dispatched.seed()).second, rollout.dispatched.attempt() == 0) << seed;
    }
    for (uint64_t salt = 0; salt < 3; ++salt) {
      const History history = Finish(Disturbed(calm, salt));
      if (!expected.health.ok() || !history.health.ok()) continue;
      ASSERT_EQ(DescribeBatches(history), DescribeBatches(expected)) << seed;
      ++compared;
    }
  }
  EXPECT_GT(compared, 5900);
}

TEST(SchedulerTest, ADeterministicJobSumsAnEvaluationInTaskOrder) {
  // (0.1 + 0.2 + 0.3) / 3 is just above 0.2, and (0.3 + 0.2 + 0.1) / 3 just below.
  for (const int direction : {1, -1}) {
    const History history =
        Finish({.config = {.deterministic = true,
                           .steps = 1,
                           .train_sets = {{1}},
                           .eval_sets = {{3}},
                           .stop_at = 0.2,
                           .max_in_flight = 3},
                .judge = [](const auto& info) { return Outcome{info.task() / 10.0}; },
                .duration = [=](const auto& info) { return absl::Seconds(9 + direction * info.task()); }});
    EXPECT_THAT(history.updates, testing::IsEmpty());
  }
}

TEST(SchedulerTest, CrashesWithAFullBufferAndOnEpochBoundariesRepeatAndLoseNothing) {
  const History history = Finish(
      {.config = {.steps = 7, .train_sets = {{7}}, .prompts_per_step = 3, .max_staleness = 2, .max_in_flight = 9},
       .crash_chance = 0.8});
  std::map<int64_t, std::set<int64_t>> epochs;
  for (const auto& rollout : history.rollouts) {
    EXPECT_EQ(rollout.fate, "trained");
    epochs[rollout.dispatched.group() / 7].insert(rollout.dispatched.task());
  }
  EXPECT_THAT(epochs, testing::AllOf(testing::SizeIs(3), testing::Each(testing::Pair(testing::_, testing::SizeIs(7)))));
}

TEST(SchedulerTest, TheNextPromptStartsWhenAGroupsWorthOfSamplesHasEndedInAnyGroups) {
  Scheduler scheduler({.steps = 9, .train_sets = {{9}}, .group_size = 2, .max_staleness = 5, .max_in_flight = 4}, {});
  const std::vector<Dispatch> first = scheduler.Advance({}).dispatches;
  ASSERT_EQ(first.size(), 4);
  scheduler.OnEnded(first[0].dispatched, {1}, {});
  EXPECT_EQ(scheduler.Advance({}).dispatches.size(), 0);
  scheduler.OnEnded(first[3].dispatched, {1}, {});
  EXPECT_EQ(scheduler.Advance({}).dispatches.size(), 2);
}

TEST(SchedulerTest, AStepWaitsForAStragglerUnlessItMayLeaveOneBehind) {
  const auto staleness_of_slow_group = [](int64_t max_stragglers) {
    const History history =
        Finish({.config = {.steps = 9,
                           .train_sets = {{9}},
                           .max_staleness = 2,
                           .max_stragglers = max_stragglers,
                           .max_in_flight = 9},
                .duration = [](const auto& dispatched) { return absl::Seconds(dispatched.group() == 0 ? 100 : 1); }});
    return Staleness(history.rollouts.at(0));
  };
  EXPECT_EQ(staleness_of_slow_group(0), 2);
  EXPECT_EQ(staleness_of_slow_group(1), 8);
}

TEST(SchedulerTest, ASlowDataSetKeepsItsWeight) {
  const History history =
      Finish({.config = {.steps = 20,
                         .train_sets = {{.tasks = 2, .weight = 3, .max_in_flight = 2}, {.tasks = 50, .weight = 1}},
                         .prompts_per_step = 4,
                         .max_staleness = 2,
                         .max_in_flight = 12},
              .crash_chance = 0.2,
              .duration = [](const auto& dispatched) { return absl::Seconds(dispatched.task() < 2 ? 30 : 1); }});
  EXPECT_EQ(history.rollouts.size(), 80);
  EXPECT_EQ(std::ranges::count_if(history.rollouts, [](const auto& one) { return one.dispatched.task() < 2; }), 60);
}

TEST(SchedulerTest, RefillReplacesGroupsWithNoSignalUntilItsBudgetIsSpent) {
  const auto run = [](int refill_groups) {
    // Only groups 2 and 5 have a signal.
    return Finish({.config = {.steps = 1,
                              .train_sets = {{9}},
                              .prompts_per_step = 2,
                              .group_size = 2,
                              .refill_groups = refill_groups},
                   .judge = [](const auto& info) { return Outcome{info.group() % 3 == 2 ? info.sample() : 0}; }})
        .updates.at(0);
  };
  EXPECT_EQ(run(0).groups, (RolloutGroups{{0, 1}, {2, 3}}));
  EXPECT_EQ(run(2).groups, (RolloutGroups{{4, 5}, {6, 7}}));
  EXPECT_EQ(run(9).groups, (RolloutGroups{{4, 5}, {10, 11}}));
  EXPECT_EQ(run(9).filtered.size(), 4);
}

TEST(SchedulerTest, EvaluatesBeforeDuringAndAfter) {
  const History history =
      Finish({.config = {.warm_start_steps = 2, .steps = 5, .train_sets = {{3}}, .eval_sets = {{2}}, .eval_every = 2},
              .crash_chance = 0.2});
  EXPECT_THAT(history.evaluated_steps, ElementsAre(0, 2, 4, 5));
}

TEST(SchedulerTest, StopsAtTheTargetRewardAndDropsWhatIsLeft) {
  const History history = Finish({.config = {.steps = 9,
                                             .train_sets = {{3}},
                                             .max_staleness = 2,
                                             .eval_sets = {{2}},
                                             .eval_every = 1,
                                             .stop_at = 0.3,
                                             .max_in_flight = 9},
                                  .crash_chance = 0.2,
                                  .judge = [](const auto& info) { return Outcome{info.step() / 8.0}; }});
  EXPECT_EQ(history.updates.size(), 3);
  EXPECT_EQ(std::ranges::count(history.rollouts, "job_finished", &History::Rollout::fate), 2);
}

TEST(SchedulerTest, RetriesOurFailuresWithinTheBoundAndCountsThem) {
  const History history = Finish({.config = {.steps = 1, .train_sets = {{3}}, .max_retries = 2},
                                  .crash_chance = 0.2,
                                  .judge = [](const auto& info) {
                                    return info.group() == 2 ? Outcome{1} : Outcome{.retryable = info.group() == 0};
                                  }});
  std::vector<std::string> fates;
  std::ranges::transform(history.rollouts, std::back_inserter(fates), &History::Rollout::fate);
  EXPECT_THAT(fates, ElementsAre("retried", "retried", "no_reward", "no_reward", "trained"));
  EXPECT_EQ(history.updates.at(0).infra_failures, 3);
  EXPECT_EQ(history.updates.at(0).task_errors, 1);
}

TEST(SchedulerTest, GivesUpWhenNothingCanBeScored) {
  const History history =
      Finish({.config = {.steps = 1, .train_sets = {{3}}}, .judge = [](const auto&) { return Outcome{}; }});
  EXPECT_THAT(history.health, StatusIs(absl::StatusCode::kAborted, "7 groups in a row could not be scored"));
}

}  // namespace
}  // namespace baton
