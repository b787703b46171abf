#include "rollout/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random.h"

namespace baton {
namespace {

constexpr absl::Duration kFirstRetryDelay = absl::Milliseconds(250);
constexpr absl::Duration kLongestRetryDelay = absl::Seconds(30);
constexpr int64_t kMaxBrokenGroupsInARow = 100;

}  // namespace

std::vector<uint64_t> Scheduler::Group::Rollouts() const {
  std::vector<uint64_t> rollouts(samples.size());
  std::ranges::transform(samples, rollouts.begin(), [](const Sample& sample) { return sample.dispatch.rollout; });
  return rollouts;
}

Scheduler::Scheduler(const SchedulerConfig& config, proto::Position position)
    : config_(config), position_(std::move(position)), mix_(config.train_sets, config.seed) {
  const auto add_loads = [&](const std::vector<DataSet>& sets, int64_t& tasks) {
    for (const DataSet& set : sets) {
      tasks += set.tasks;
      loads_.push_back({.end_task = train_tasks_ + eval_tasks_,
                        .cap = set.max_in_flight > 0 ? set.max_in_flight : config.max_in_flight});
    }
  };
  add_loads(config.train_sets, train_tasks_);
  add_loads(config.eval_sets, eval_tasks_);
}

void Scheduler::Restore(const Dispatch& dispatch) {
  const proto::Dispatched& dispatched = dispatch.dispatched;
  Group& group = groups_[dispatched.group()];
  if (group.samples.empty()) group.step = dispatched.step();
  group.samples.resize(std::max<size_t>(group.samples.size(), dispatched.sample() + 1));
  group.samples[dispatched.sample()] = {.dispatch = dispatch};
  ++group.running;
  ++in_flight_;
  ++LoadOf(dispatched.task()).in_flight;
}

void Scheduler::OnEnded(const proto::Dispatched& dispatched, const Outcome& outcome, absl::Time now) {
  if (!outcome.reward && outcome.retryable && dispatched.attempt() < config_.max_retries) {
    const absl::Duration delay = std::min(kFirstRetryDelay * (int64_t{1} << dispatched.attempt()), kLongestRetryDelay);
    retries_.emplace(now + delay, Retry{.group = dispatched.group(), .sample = dispatched.sample()});
    return;
  }
  Group& group = groups_.at(dispatched.group());
  group.samples.at(dispatched.sample()).outcome = outcome;
  --in_flight_;
  --LoadOf(dispatched.task()).in_flight;
  if (--group.running > 0) return;
  group.scored = std::ranges::all_of(group.samples, [](const Sample& one) { return one.outcome->reward.has_value(); });
  group.has_signal =
      std::ranges::any_of(group.samples, [&](const Sample& one) { return one.outcome->reward != outcome.reward; });
  if (!dispatched.held_out()) broken_in_a_row_ = group.scored ? 0 : broken_in_a_row_ + 1;
}

void Scheduler::OnUpdateCommitted() {
  position_.set_updates(position_.updates() + 1);
  position_.set_infra_failures(position_.infra_failures() - planned_->infra_failures);
  position_.set_task_errors(position_.task_errors() - planned_->task_errors);
  planned_.reset();
}

Decisions Scheduler::Advance(absl::Time now) {
  Decisions decisions;
  DropBrokenGroups(decisions);
  if (evaluating()) AdvanceEvaluation(decisions);
  if (!evaluating() && !WantsUpdate()) DropSurplusGroups(decisions);
  StartRetries(now, decisions);
  if (evaluating() || !WantsUpdate() || !health().ok()) return decisions;
  if (step() < 0) {
    if (!planned_) planned_ = {.update = position_.updates() + 1};
    return decisions;
  }
  if (!planned_) TryToPlan();
  StartTrainingGroups(decisions);
  return decisions;
}

bool Scheduler::evaluating() const {
  const bool evaluated = position_.has_evaluated_updates() && position_.evaluated_updates() == position_.updates();
  return position_.has_evaluation() || (!evaluated && EvaluatesAt(position_.updates()));
}

bool Scheduler::EndsPhase(int64_t updates) const {
  const int64_t step = updates - config_.warm_start_steps;
  const bool evaluated = position_.evaluated_updates() == updates || position_.has_evaluation();
  return step == 0 || step == config_.steps || EvaluatesAt(updates) || (updates == position_.updates() && evaluated);
}

proto::DataPosition Scheduler::UntrainedData() const {
  proto::DataPosition data = position_.data();
  for (const auto& [id, group] : groups_) {
    if (!group.any().held_out()) data.add_returned_tasks(group.any().task());
  }
  return data;
}

absl::Status Scheduler::health() const {
  // Two passes over a small set always include a whole epoch, and so any task that works.
  const int64_t open_groups = int64_t{config_.prompts_per_step} * (config_.max_staleness + 1);
  if (broken_in_a_row_ < std::min(kMaxBrokenGroupsInARow, 2 * train_tasks_ + open_groups)) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(broken_in_a_row_, " groups in a row could not be scored"));
}

int64_t Scheduler::ended() const {
  int64_t ended = position_.evaluation().settled_rollouts();
  for (const auto& [id, group] : groups_) {
    if (group.any().held_out() == evaluating()) ended += std::ssize(group.samples) - group.running;
  }
  return std::min(ended, wanted());
}

int64_t Scheduler::wanted() const {
  if (evaluating()) return eval_tasks_ * config_.eval_samples;
  return (config_.prompts_per_step + std::ssize(FilteredGroups())) * config_.group_size;
}

bool Scheduler::WantsUpdate() const { return step() < config_.steps && !position_.reached_target(); }

bool Scheduler::EvaluatesAt(int64_t updates) const {
  const int64_t step = updates - config_.warm_start_steps;
  if (eval_tasks_ == 0 || step < 0) return false;
  return step == config_.first_step || step == config_.steps ||
         (config_.eval_every > 0 && step % config_.eval_every == 0);
}

Scheduler::Load& Scheduler::LoadOf(int64_t task) {
  return *std::ranges::upper_bound(loads_, task, {}, &Load::end_task);
}

bool Scheduler::HasRoomFor(int64_t task, int samples) {
  const auto fits = [&](int64_t in_flight, int64_t cap) { return in_flight == 0 || in_flight + samples <= cap; };
  return fits(in_flight_, config_.max_in_flight) && fits(LoadOf(task).in_flight, LoadOf(task).cap);
}

// A deterministic job does not use group numbers, which evaluations and branches shift. Its training groups are told
// apart by the place of their prompt, which has just been drawn, and its held-out ones by their step and task.
uint64_t Scheduler::SeedOf(const proto::Dispatched& dispatched) const {
  if (!config_.deterministic) {
    const uint64_t sample_seed = RandomBits(RandomBits(config_.seed, dispatched.group()), dispatched.sample());
    return RandomBits(sample_seed, dispatched.attempt());
  }
  if (dispatched.attempt() > 0) return dispatched.seed();
  const uint64_t prompt_seed = dispatched.held_out() ? RandomBits(RandomBits(~config_.seed, step()), dispatched.task())
                                                     : RandomBits(config_.seed, PromptsDrawn(position_.data()));
  return RandomBits(prompt_seed, dispatched.sample());
}

Dispatch Scheduler::NewRollout(proto::Dispatched dispatched) {
  dispatched.set_seed(SeedOf(dispatched));
  dispatched.set_step(step());
  const uint64_t rollout = position_.next_rollout();
  position_.set_next_rollout(rollout + 1);
  return {.rollout = rollout, .dispatched = std::move(dispatched)};
}

void Scheduler::StartGroup(int64_t task, int size, Decisions& decisions) {
  proto::Dispatched dispatched;
  dispatched.set_held_out(task >= train_tasks_);
  dispatched.set_task(task);
  dispatched.set_group(position_.next_group());
  position_.set_next_group(dispatched.group() + 1);
  for (int sample = 0; sample < size; ++sample) {
    dispatched.set_sample(sample);
    Restore(decisions.dispatches.emplace_back(NewRollout(dispatched)));
  }
}

// A failed rollout stays open until its replacement starts, so that a crash in between forgets neither.
void Scheduler::StartRetries(absl::Time now, Decisions& decisions) {
  while (!retries_.empty() && retries_.begin()->first <= now) {
    const Retry retry = retries_.extract(retries_.begin()).mapped();
    Dispatch& dispatch = groups_.at(retry.group).samples.at(retry.sample).dispatch;
    decisions.drops.push_back({dispatch.rollout, "retried"});
    dispatch.dispatched.set_attempt(dispatch.dispatched.attempt() + 1);
    dispatch = NewRollout(dispatch.dispatched);
    decisions.dispatches.push_back(dispatch);
  }
}

void Scheduler::AdvanceEvaluation(Decisions& decisions) {
  if (!position_.has_evaluation()) position_.mutable_evaluation()->set_first_rollout(position_.next_rollout());
  proto::EvaluationPosition& at = *position_.mutable_evaluation();
  for (auto entry = groups_.begin(); entry != groups_.end();) {
    const Group& group = entry->second;
    if (!group.any().held_out() || group.running > 0) {
      // The order of the sum decides its last bit, and that may decide `stop_at`.
      if (config_.deterministic && group.any().held_out()) break;
      ++entry;
      continue;
    }
    for (const Sample& sample : group.samples) {
      decisions.evaluated.push_back(sample.dispatch.rollout);
      at.set_settled_rollouts(at.settled_rollouts() + 1);
      at.set_scored_rollouts(at.scored_rollouts() + sample.outcome->reward.has_value());
      at.set_reward_sum(at.reward_sum() + sample.outcome->reward.value_or(0));
    }
    entry = groups_.erase(entry);
  }
  while (at.started_tasks() < eval_tasks_ && HasRoomFor(train_tasks_ + at.started_tasks(), config_.eval_samples)) {
    StartGroup(train_tasks_ + at.started_tasks(), config_.eval_samples, decisions);
    at.set_started_tasks(at.started_tasks() + 1);
  }
  if (at.settled_rollouts() < eval_tasks_ * config_.eval_samples) return;

  decisions.evaluation = {.step = step(), .first_rollout = at.first_rollout()};
  // A mean over the few rollouts that survived an outage says little.
  position_.set_reached_target(config_.stop_at && 2 * at.scored_rollouts() > at.settled_rollouts() &&
                               at.reward_sum() / at.scored_rollouts() >= *config_.stop_at);
  position_.set_evaluated_updates(position_.updates());
  position_.clear_evaluation();
}

// A group that lacks a reward is replaced whole, so that every step has the same number of rollouts and every baseline
// the same number of samples.
void Scheduler::DropBrokenGroups(Decisions& decisions) {
  std::erase_if(groups_, [&](const auto& entry) {
    const Group& group = entry.second;
    if (group.running > 0 || group.scored || group.any().held_out()) return false;
    for (const Sample& sample : group.samples) {
      decisions.drops.push_back({sample.dispatch.rollout, sample.outcome->reward ? "group_incomplete" : "no_reward"});
      const bool failed = !sample.outcome->reward;
      position_.set_infra_failures(position_.infra_failures() + sample.dispatch.dispatched.attempt() +
                                   (failed && sample.outcome->retryable));
      position_.set_task_errors(position_.task_errors() + (failed && !sample.outcome->retryable));
    }
    return true;
  });
}

// Groups are left over only when the job ends early. Their tasks come first if it is ever extended.
void Scheduler::DropSurplusGroups(Decisions& decisions) {
  if (groups_.empty()) return;
  *position_.mutable_data() = UntrainedData();
  for (const auto& [id, group] : std::exchange(groups_, {})) {
    for (const uint64_t rollout : group.Rollouts()) decisions.drops.push_back({rollout, "job_finished"});
  }
  retries_.clear();
}

std::vector<uint64_t> Scheduler::FilteredGroups() const {
  std::vector<uint64_t> filtered;
  for (const auto& [id, group] : groups_) {
    if (std::ssize(filtered) == config_.refill_groups) break;
    if (group.running == 0 && !group.has_signal) filtered.push_back(id);
  }
  return filtered;
}

// Supposes that `left`, oldest first, will fill the steps after the next one.
bool Scheduler::LeavesFewStragglers(std::span<const uint64_t> left) const {
  int64_t ahead = 0;
  return std::ranges::all_of(left, [&](uint64_t id) {
    const int64_t steps_in_time = std::max<int64_t>(0, groups_.at(id).step + config_.max_staleness - step());
    return ++ahead - steps_in_time * config_.prompts_per_step <= config_.max_stragglers;
  });
}

void Scheduler::TryToPlan() {
  const std::vector<uint64_t> filtered = FilteredGroups();
  std::vector<uint64_t> chosen;
  std::vector<uint64_t> left;
  for (const auto& [id, group] : groups_) {
    if (std::ranges::binary_search(filtered, id)) continue;
    (group.running == 0 && std::ssize(chosen) < config_.prompts_per_step ? chosen : left).push_back(id);
  }
  if (std::ssize(chosen) < config_.prompts_per_step) return;
  const bool overtakes = !left.empty() && left.front() < chosen.back();
  if (overtakes && !LeavesFewStragglers(left)) return;
  planned_ = {.update = position_.updates() + 1,
              .groups = TakeGroups(chosen),
              .filtered = TakeGroups(filtered),
              .infra_failures = position_.infra_failures(),
              .task_errors = position_.task_errors()};
}

RolloutGroups Scheduler::TakeGroups(const std::vector<uint64_t>& ids) {
  RolloutGroups taken(ids.size());
  std::ranges::transform(ids, taken.begin(), [&](uint64_t id) { return groups_.extract(id).mapped().Rollouts(); });
  return taken;
}

void Scheduler::StartTrainingGroups(Decisions& decisions) {
  const int64_t steps_ahead = std::min<int64_t>(config_.max_staleness + 1, config_.steps - step()) - (planned_ ? 1 : 0);
  const int64_t limit = steps_ahead * config_.prompts_per_step + std::ssize(FilteredGroups());
  while (std::ssize(groups_) < limit) {
    const int64_t task = mix_.Peek(position_.data());
    if (!HasRoomFor(task, config_.group_size)) return;
    mix_.Skip(*position_.mutable_data());
    StartGroup(task, config_.group_size, decisions);
  }
}

}  // namespace baton
