#include "rollout/scheduler/simulation.h"

#include <algorithm>
#include <set>

#include "base/random.h"
#include "base/status.h"

#define PROMISE(condition) \
  if (!(condition)) return absl::InternalError(absl::StrCat("broken at event ", events_, ": ", #condition))

namespace baton {
namespace {

constexpr int kMaxEvents = 100'000;

class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}

  int Between(int low, int high) { return low + RandomBits(seed_, counter_++) % (high - low + 1); }
  bool Chance(double probability) { return RandomUnit(seed_, counter_++) < probability; }

 private:
  uint64_t seed_;
  uint64_t counter_ = 0;
};

// Plays the coordinator, the workers and the ledger. Only `history_` and `saved_` survive a crash.
class World {
 public:
  explicit World(const Scenario& scenario)
      : scenario_(scenario), config_(scenario.config), dice_(scenario.seed), scheduler_(config_, {}) {}

  absl::StatusOr<History> Run() {
    for (;; ++events_) {
      PROMISE(events_ < kMaxEvents);
      const Decisions decisions = scheduler_.Advance(now_);
      if (dice_.Chance(scenario_.crash_chance / 2)) {
        Restart();
        continue;
      }
      RETURN_IF_ERROR(Commit(decisions));
      if (scheduler_.done() || !scheduler_.health().ok()) break;
      if (dice_.Chance(scenario_.crash_chance / 2)) {
        Restart();
      } else {
        RETURN_IF_ERROR(NextEvent());
      }
    }
    history_.time = now_ - absl::UnixEpoch();
    history_.health = scheduler_.health();
    if (history_.health.ok()) RETURN_IF_ERROR(CheckEnd());
    return std::move(history_);
  }

 private:
  absl::Status Settle(uint64_t id, std::string_view fate) {
    History::Rollout& rollout = history_.rollouts.at(id);
    PROMISE(rollout.fate.empty() && !fate.empty());
    PROMISE(rollout.outcome.has_value() || fate == "job_finished");
    PROMISE(rollout.dispatched.held_out() == (fate == "evaluated") || fate == "retried");
    rollout.fate = fate;
    open_.erase(id);
    std::erase_if(running_, [&](const auto& entry) { return entry.second == id; });
    return absl::OkStatus();
  }

  absl::Status Commit(const Decisions& decisions) {
    for (const Drop& drop : decisions.drops) RETURN_IF_ERROR(Settle(drop.rollout, drop.reason));
    for (const uint64_t id : decisions.evaluated) {
      PROMISE(history_.rollouts[id].dispatched.step() == scheduler_.step());
      RETURN_IF_ERROR(Settle(id, "evaluated"));
    }
    if (decisions.evaluation) RETURN_IF_ERROR(CheckEvaluation(*decisions.evaluation));
    for (const auto& [id, dispatched] : decisions.dispatches) {
      PROMISE(id == history_.rollouts.size());
      PROMISE(dispatched.attempt() <= config_.max_retries);
      history_.rollouts.push_back({.dispatched = dispatched});
      open_.insert(id);
      running_.emplace(now_ + DurationOf(dispatched), id);
      if (dispatched.attempt() == 0) RETURN_IF_ERROR(CheckCaps(dispatched));
    }
    if (!decisions.empty()) saved_ = scheduler_.position();
    return absl::OkStatus();
  }

  absl::Duration DurationOf(const proto::Dispatched& dispatched) const {
    if (scenario_.duration) return scenario_.duration(dispatched);
    return absl::Milliseconds(100) / (0.01 + RandomUnit(scenario_.seed, dispatched.seed()));
  }

  absl::Status CheckCaps(const proto::Dispatched& started) const {
    const int size = started.held_out() ? config_.eval_samples : config_.group_size;
    PROMISE(std::ssize(running_) <= std::max(config_.max_in_flight, size));
    int64_t first_task = 0;
    for (const DataSet& set : config_.train_sets) {
      const auto inside = [&](int64_t task) { return task >= first_task && task < first_task + set.tasks; };
      if (set.max_in_flight > 0 && inside(started.task())) {
        const int64_t in_flight = std::ranges::count_if(
            running_, [&](const auto& entry) { return inside(history_.rollouts[entry.second].dispatched.task()); });
        PROMISE(in_flight <= std::max(set.max_in_flight, size));
      }
      first_task += set.tasks;
    }
    return absl::OkStatus();
  }

  absl::Status CheckEvaluation(const FinishedEvaluation& evaluation) {
    PROMISE(history_.evaluated_steps.empty() || history_.evaluated_steps.back() < evaluation.step);
    history_.evaluated_steps.push_back(evaluation.step);
    std::set<std::pair<int64_t, int>> samples;
    for (const History::Rollout& rollout : std::span(history_.rollouts).subspan(evaluation.first_rollout)) {
      if (!rollout.dispatched.held_out() || rollout.fate == "retried") continue;
      PROMISE(rollout.fate == "evaluated");
      PROMISE(samples.emplace(rollout.dispatched.task(), rollout.dispatched.sample()).second);
    }
    int64_t tasks = 0;
    for (const DataSet& set : config_.eval_sets) tasks += set.tasks;
    PROMISE(std::ssize(samples) == tasks * config_.eval_samples);
    return absl::OkStatus();
  }

  // The trainer commits its step, a rollout ends, or time passes for a retry.
  absl::Status NextEvent() {
    if (scheduler_.planned_update() && !trained_at_) trained_at_ = now_ + absl::Milliseconds(dice_.Between(1, 500));
    if (trained_at_ && (running_.empty() || *trained_at_ <= running_.begin()->first)) {
      now_ = std::max(now_, *std::exchange(trained_at_, std::nullopt));
      return CommitUpdate(*scheduler_.planned_update());
    }
    if (running_.empty()) {
      now_ += absl::Seconds(1);
      return absl::OkStatus();
    }
    const auto next = running_.extract(running_.begin());
    now_ = std::max(now_, next.key());
    History::Rollout& rollout = history_.rollouts[next.mapped()];
    rollout.outcome = scenario_.judge(rollout.dispatched);
    scheduler_.OnEnded(rollout.dispatched, *rollout.outcome, now_);
    return absl::OkStatus();
  }

  absl::Status CommitUpdate(PlannedUpdate plan) {
    const int64_t step = plan.update - config_.warm_start_steps;
    PROMISE(plan.update == std::ssize(history_.updates) + 1 && step <= config_.steps);
    PROMISE(!scheduler_.evaluating());
    PROMISE(std::ssize(plan.groups) == (step > 0 ? config_.prompts_per_step : 0));
    PROMISE(std::ssize(plan.filtered) <= config_.refill_groups);
    for (const std::vector<uint64_t>& group : plan.groups) {
      PROMISE(std::ssize(group) == config_.group_size);
      for (const uint64_t id : group) {
        History::Rollout& rollout = history_.rollouts.at(id);
        RETURN_IF_ERROR(Settle(id, "trained"));
        rollout.trained_at_step = step;
        PROMISE(rollout.outcome->reward.has_value());
        PROMISE(rollout.dispatched.group() == history_.rollouts[group[0]].dispatched.group());
      }
    }
    for (const std::vector<uint64_t>& group : plan.filtered) {
      for (const uint64_t id : group) {
        RETURN_IF_ERROR(Settle(id, "no_signal"));
        PROMISE(history_.rollouts[id].outcome->reward == history_.rollouts[group[0]].outcome->reward);
      }
    }
    history_.updates.push_back(std::move(plan));
    scheduler_.OnUpdateCommitted();
    saved_ = scheduler_.position();
    return CheckStragglers();
  }

  // A group that has no signal may be waiting to be replaced, and then its age does not matter.
  absl::Status CheckStragglers() const {
    std::set<uint64_t> late;
    for (const uint64_t id : open_) {
      const proto::Dispatched& dispatched = history_.rollouts[id].dispatched;
      if (scheduler_.step() - dispatched.step() > config_.max_staleness) late.insert(dispatched.group());
    }
    const int64_t allowed = config_.max_staleness == 0 ? 0 : config_.max_stragglers + config_.refill_groups;
    PROMISE(std::ssize(late) <= allowed);
    return absl::OkStatus();
  }

  // Every task has been started equally often, give or take the epoch in progress, unless it was put back.
  absl::Status CheckEnd() const {
    PROMISE(open_.empty());
    PROMISE(scheduler_.step() == config_.steps || saved_.reached_target());
    PROMISE(history_.updates.empty() || scheduler_.EndsPhase(history_.updates.back().update));
    std::map<int64_t, int64_t> uses;
    for (const History::Rollout& rollout : history_.rollouts) {
      const bool stands_for_group = rollout.dispatched.sample() == 0 && rollout.fate != "retried";
      if (stands_for_group && rollout.fate != "job_finished") ++uses[rollout.dispatched.task()];
    }
    for (const int64_t task : saved_.data().returned_tasks()) ++uses[task];
    int64_t task = 0;
    for (int set = 0; set < saved_.data().data_sets_size(); ++set) {
      const int64_t size = config_.train_sets[set].tasks;
      const int64_t drawn = saved_.data().data_sets(set).next_prompt();
      int64_t total = 0;
      for (const int64_t end = task + size; task < end; total += uses[task++]) {
        PROMISE(uses[task] == drawn / size || uses[task] == drawn / size + 1);
      }
      PROMISE(total == drawn);
    }
    return absl::OkStatus();
  }

  void Restart() {
    if (dice_.Chance(scenario_.adjust_chance)) {
      config_.steps = std::max<int64_t>(saved_.updates() - config_.warm_start_steps, dice_.Between(1, 6));
      config_.max_in_flight = dice_.Between(1, 16);
      config_.eval_every = dice_.Between(0, 2);
      config_.train_sets[0].weight = dice_.Between(1, 5);
    }
    trained_at_.reset();
    scheduler_ = Scheduler(config_, saved_);
    for (const uint64_t id : open_) scheduler_.Restore({id, history_.rollouts[id].dispatched});
    for (const uint64_t id : open_) {
      const History::Rollout& rollout = history_.rollouts[id];
      if (rollout.outcome) scheduler_.OnEnded(rollout.dispatched, *rollout.outcome, now_);
    }
  }

  const Scenario& scenario_;
  SchedulerConfig config_;
  Dice dice_;
  Scheduler scheduler_;
  proto::Position saved_;
  History history_;
  std::set<uint64_t> open_;
  std::multimap<absl::Time, uint64_t> running_;  // By when they will end.
  std::optional<absl::Time> trained_at_;
  absl::Time now_ = absl::UnixEpoch();
  int events_ = 0;
};

}  // namespace

Scenario RandomScenario(uint64_t seed) {
  Dice dice(~seed);
  Scenario scenario{.config = {.seed = seed,
                               .warm_start_steps = dice.Between(0, 2),
                               .steps = dice.Between(1, 6),
                               .prompts_per_step = dice.Between(1, 3),
                               .group_size = dice.Between(1, 3),
                               .refill_groups = dice.Between(0, 1) * dice.Between(1, 3),
                               .max_staleness = dice.Between(0, 3),
                               .max_stragglers = dice.Between(0, 2),
                               .eval_sets = {{.tasks = dice.Between(0, 2), .max_in_flight = dice.Between(0, 2)}},
                               .eval_samples = dice.Between(1, 2),
                               .eval_every = dice.Between(0, 2),
                               .stop_at = dice.Chance(0.2) ? std::optional(0.9) : std::nullopt,
                               .max_in_flight = dice.Between(1, 16),
                               .max_retries = dice.Between(0, 2)},
                    .seed = seed,
                    .crash_chance = dice.Between(1, 40) / 100.0,
                    .adjust_chance = dice.Between(0, 1) * 0.2};
  for (int set = 0, sets = dice.Between(1, 3); set < sets; ++set) {
    scenario.config.train_sets.push_back({.tasks = dice.Between(set == 0 ? 4 : 0, 7),
                                          .weight = static_cast<double>(dice.Between(set == 0 ? 1 : 0, 4)),
                                          .max_in_flight = dice.Between(0, 1) * dice.Between(1, 6)});
  }
  scenario.config.deterministic = scenario.config.max_staleness == 0 && dice.Chance(0.5);
  scenario.judge = [failures = dice.Between(0, 15)](const proto::Dispatched& dispatched) -> Outcome {
    const int draw = dispatched.seed() % 100;
    if (draw < failures) return {.retryable = draw % 5 > 0};
    return {.reward = draw < 45 ? 1 : 0};
  };
  return scenario;
}

absl::StatusOr<History> Simulate(const Scenario& scenario) { return World(scenario).Run(); }

}  // namespace baton
