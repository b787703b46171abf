#include "rollout/scheduler/scheduler.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "base/testing.h"

namespace baton {
namespace {

// Plays the coordinator: it keeps what a ledger would, and can throw the scheduler away and build another from that.
class World {
 public:
  using Judge = std::function<Outcome(const proto::Dispatched&)>;

  World(const SchedulerConfig& config, uint64_t seed, Judge judge)
      : config_(config), random_(seed), judge_(std::move(judge)), scheduler_(config, {}) {}

  void Run(double crash_chance) {
    for (int turn = 0; turn < 100'000; ++turn) {
      Advance();
      if (scheduler_.done() || !scheduler_.health().ok()) return;
      now_ += absl::Milliseconds(random_() % 200);
      if (std::bernoulli_distribution(crash_chance)(random_)) {
        Restart();
      } else if (scheduler_.planned_update()) {
        Commit(*scheduler_.planned_update());
      } else {
        EndOneRollout();
      }
    }
    FAIL() << "the job never ended";
  }

  const Scheduler& scheduler() const { return scheduler_; }

  std::map<uint64_t, proto::Dispatched> dispatched;
  std::map<uint64_t, Outcome> outcomes;
  std::map<uint64_t, std::string> fates;
  std::vector<PlannedUpdate> updates;
  std::vector<int64_t> evaluated_steps;

 private:
  void Settle(const RolloutGroups& groups, const std::string& fate) {
    for (const auto& group : groups) {
      for (const uint64_t id : group) {
        EXPECT_TRUE(outcomes.contains(id)) << id << " is settled while it runs";
        EXPECT_TRUE(fates.emplace(id, fate).second) << id << " is settled twice";
      }
    }
  }

  void Advance() {
    const Decisions decisions = scheduler_.Advance(now_);
    for (const Drop& drop : decisions.drops) Settle({{drop.rollout}}, drop.reason);
    for (const Dispatch& dispatch : decisions.dispatches) {
      EXPECT_TRUE(dispatched.emplace(dispatch.rollout, dispatch.dispatched).second);
      running_.push_back(dispatch.rollout);
    }
    if (decisions.evaluation) {
      EXPECT_EQ(std::ssize(decisions.evaluation->groups), config_.eval_tasks);
      Settle(decisions.evaluation->groups, "evaluated");
      evaluated_steps.push_back(decisions.evaluation->step);
    }
    EXPECT_LE(std::ssize(running_), std::max({config_.max_in_flight, config_.group_size, config_.eval_samples}));
  }

  void Commit(PlannedUpdate plan) {
    Settle(plan.groups, "trained");
    Settle(plan.filtered, "no_signal");
    updates.push_back(std::move(plan));
    scheduler_.OnUpdateCommitted();
  }

  void EndOneRollout() {
    if (running_.empty()) return;
    std::swap(running_[random_() % running_.size()], running_.back());
    const uint64_t id = running_.back();
    running_.pop_back();
    scheduler_.OnEnded(dispatched[id], outcomes[id] = judge_(dispatched[id]), now_);
  }

  void Restart() {
    scheduler_ = Scheduler(config_, scheduler_.position());
    for (const auto& [id, info] : dispatched) {
      if (!fates.contains(id)) scheduler_.Restore({id, info});
    }
    for (const auto& [id, outcome] : outcomes) {
      if (!fates.contains(id)) scheduler_.OnEnded(dispatched[id], outcome, now_);
    }
  }

  SchedulerConfig config_;
  std::mt19937_64 random_;
  Judge judge_;
  Scheduler scheduler_;
  std::vector<uint64_t> running_;
  absl::Time now_;
};

Outcome Unreliable(const proto::Dispatched& dispatched) {
  const uint64_t draw = dispatched.seed() % 100;
  if (draw < 12) return {.retryable = draw >= 2};
  return {.reward = draw < 35 ? 1 : 0};
}

SchedulerConfig RandomConfig(uint64_t seed) {
  std::mt19937 random(seed);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  return {.seed = seed,
          .warm_start_steps = between(0, 2),
          .steps = between(1, 5),
          .train_tasks = between(8, 12),
          .prompts_per_step = between(1, 4),
          .group_size = between(1, 4),
          .refill_groups = between(0, 3),
          .eval_tasks = between(0, 3),
          .eval_samples = between(1, 3),
          .eval_every = between(0, 2),
          .max_in_flight = between(1, 12),
          .max_retries = between(0, 2)};
}

TEST(SchedulerTest, KeepsItsPromisesUnderFailuresAndRestarts) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    const SchedulerConfig config = RandomConfig(seed);
    World world(config, seed, Unreliable);
    world.Run(/*crash_chance=*/0.1);
    ASSERT_TRUE(world.scheduler().done());
    EXPECT_EQ(world.fates.size(), world.dispatched.size());
    ASSERT_EQ(std::ssize(world.updates), config.warm_start_steps + config.steps);
    EXPECT_TRUE(world.updates.back().ends_phase);
    for (const PlannedUpdate& update : world.updates) {
      const int64_t step = update.update - config.warm_start_steps;
      EXPECT_EQ(std::ssize(update.groups), step > 0 ? config.prompts_per_step : 0);
      EXPECT_LE(std::ssize(update.filtered), config.refill_groups);
      for (const auto& group : update.groups) {
        EXPECT_EQ(std::ssize(group), config.group_size);
        for (const uint64_t id : group) {
          EXPECT_TRUE(world.outcomes[id].reward.has_value());
          EXPECT_EQ(world.dispatched[id].step(), step - 1);
          EXPECT_EQ(world.dispatched[id].task(), world.dispatched[group[0]].task());
          EXPECT_LT(world.dispatched[id].task(), config.train_tasks);
        }
      }
    }
  }
}

TEST(SchedulerTest, RestartsChangeNeitherThePromptsNorTheSeedsThatAreTrained) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const auto trained = [&](double crash_chance) {
      World world(RandomConfig(seed), seed + (crash_chance > 0), Unreliable);
      world.Run(crash_chance);
      std::set<std::tuple<int64_t, int64_t, uint64_t>> samples;
      for (const auto& [id, info] : world.dispatched) {
        if (world.fates[id] == "trained") samples.emplace(info.step(), info.task(), info.seed());
      }
      return std::pair(samples, world.evaluated_steps);
    };
    EXPECT_EQ(trained(0), trained(0.3));
  }
}

TEST(SchedulerTest, EachEpochHoldsEveryTaskOnce) {
  World world({.steps = 7, .train_tasks = 7, .prompts_per_step = 3}, 1, [](const auto&) { return Outcome{1}; });
  world.Run(0.3);
  std::map<int64_t, std::set<int64_t>> epochs;
  for (const auto& [id, info] : world.dispatched) epochs[info.group() / 7].insert(info.task());
  EXPECT_THAT(epochs, testing::AllOf(testing::SizeIs(3), testing::Each(testing::Pair(testing::_, testing::SizeIs(7)))));
}

TEST(SchedulerTest, RefillReplacesGroupsWithNoSignalUntilItsBudgetIsSpent) {
  const auto run = [](int refill_groups) {
    // Only groups 2 and 5 have a signal.
    World world({.steps = 1, .train_tasks = 9, .prompts_per_step = 2, .group_size = 2, .refill_groups = refill_groups},
                1, [](const proto::Dispatched& info) { return Outcome{info.group() % 3 == 2 ? info.sample() : 0}; });
    world.Run(0);
    return world.updates.at(0);
  };
  EXPECT_EQ(run(0).groups, (RolloutGroups{{0, 1}, {2, 3}}));
  EXPECT_EQ(run(2).groups, (RolloutGroups{{0, 1}, {4, 5}}));
  EXPECT_EQ(run(9).groups, (RolloutGroups{{4, 5}, {10, 11}}));
  EXPECT_EQ(run(9).filtered.size(), 4);
}

TEST(SchedulerTest, EvaluatesBeforeDuringAndAfter) {
  World world({.warm_start_steps = 2, .steps = 5, .train_tasks = 3, .eval_tasks = 2, .eval_every = 2}, 1,
              [](const auto&) { return Outcome{0}; });
  world.Run(0.2);
  EXPECT_THAT(world.evaluated_steps, testing::ElementsAre(0, 2, 4, 5));
}

TEST(SchedulerTest, StopsAtTheTargetReward) {
  World world({.steps = 9, .train_tasks = 3, .eval_tasks = 2, .eval_every = 1, .stop_at = 0.3}, 1,
              [](const proto::Dispatched& info) { return Outcome{info.step() / 8.0}; });
  world.Run(0.2);
  EXPECT_EQ(world.updates.size(), 3);
  EXPECT_TRUE(world.updates.back().ends_phase);
}

TEST(SchedulerTest, RetriesOurFailuresWithinTheBoundAndCountsThem) {
  World world({.steps = 1, .train_tasks = 3, .max_retries = 2}, 1, [](const proto::Dispatched& info) {
    return info.group() == 2 ? Outcome{1} : Outcome{.retryable = info.group() == 0};
  });
  world.Run(0.2);
  EXPECT_THAT(world.fates,
              testing::ElementsAre(std::pair(0, "retried"), std::pair(1, "retried"), std::pair(2, "no_reward"),
                                   std::pair(3, "no_reward"), std::pair(4, "trained")));
  EXPECT_EQ(world.updates.at(0).infra_failures, 3);
  EXPECT_EQ(world.updates.at(0).task_errors, 1);
}

TEST(SchedulerTest, GivesUpWhenNothingCanBeScored) {
  World world({.steps = 1, .train_tasks = 3}, 1, [](const auto&) { return Outcome{}; });
  world.Run(0);
  EXPECT_THAT(world.scheduler().health(),
              StatusIs(absl::StatusCode::kAborted, "7 groups in a row could not be scored"));
}

}  // namespace
}  // namespace baton
