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

template <typename Group>
bool HasEnded(const Group& group) {
  return std::ranges::all_of(group, [](const auto& sample) { return sample.outcome.has_value(); });
}

// These two are for groups that have ended.
template <typename Group>
bool IsScored(const Group& group) {
  return std::ranges::all_of(group, [](const auto& sample) { return sample.outcome->reward.has_value(); });
}

template <typename Group>
bool HasSignal(const Group& group) {
  return std::ranges::any_of(group,
                             [&](const auto& sample) { return sample.outcome->reward != group[0].outcome->reward; });
}

template <typename Group>
std::vector<uint64_t> RolloutsOf(const Group& group) {
  std::vector<uint64_t> rollouts(group.size());
  std::ranges::transform(group, rollouts.begin(), [](const auto& sample) { return sample.dispatch.rollout; });
  return rollouts;
}

}  // namespace

Scheduler::Scheduler(const SchedulerConfig& config, proto::Position position)
    : config_(config), position_(std::move(position)), task_order_(config.train_tasks, config.seed) {}

void Scheduler::Restore(const Dispatch& dispatch) {
  Group& group = groups_[dispatch.dispatched.group()];
  group.resize(std::max<size_t>(group.size(), dispatch.dispatched.sample() + 1));
  group[dispatch.dispatched.sample()] = {.dispatch = dispatch};
  ++open_;
  ++in_flight_;
}

void Scheduler::OnEnded(const proto::Dispatched& dispatched, const Outcome& outcome, absl::Time now) {
  if (!outcome.reward && outcome.retryable && dispatched.attempt() < config_.max_retries) {
    const absl::Duration delay = std::min(kFirstRetryDelay * (int64_t{1} << dispatched.attempt()), kLongestRetryDelay);
    retries_.emplace(now + delay, Retry{.group = dispatched.group(), .sample = dispatched.sample()});
    return;
  }
  Group& group = groups_.at(dispatched.group());
  group.at(dispatched.sample()).outcome = outcome;
  --in_flight_;
  if (HasEnded(group) && !dispatched.held_out()) broken_in_a_row_ = IsScored(group) ? 0 : broken_in_a_row_ + 1;
}

void Scheduler::OnUpdateCommitted() {
  position_.set_updates(position_.updates() + 1);
  position_.clear_infra_failures();
  position_.clear_task_errors();
  planned_.reset();
  CloseGroups();
}

Decisions Scheduler::Advance(absl::Time now) {
  Decisions decisions;
  StartRetries(now, decisions);
  if (evaluating()) AdvanceEvaluation(decisions);
  if (evaluating() || planned_ || !WantsUpdate()) return decisions;
  if (position_.updates() < config_.warm_start_steps) {
    Plan({}, {});
  } else {
    AdvanceStep(decisions);
  }
  return decisions;
}

bool Scheduler::evaluating() const {
  const bool evaluated = position_.has_evaluated_updates() && position_.evaluated_updates() == position_.updates();
  return !evaluated && EvaluatesAt(position_.updates());
}

absl::Status Scheduler::health() const {
  // Two passes over a small set always include a whole epoch, and so any task that works.
  const int64_t limit = std::min(kMaxBrokenGroupsInARow, 2 * config_.train_tasks + config_.prompts_per_step);
  if (broken_in_a_row_ < limit) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat(broken_in_a_row_, " groups in a row could not be scored"));
}

int64_t Scheduler::wanted() const {
  if (evaluating()) return config_.eval_tasks * config_.eval_samples;
  return std::max(open_, int64_t{config_.prompts_per_step} * config_.group_size);
}

int64_t Scheduler::step() const { return position_.updates() - config_.warm_start_steps; }

bool Scheduler::WantsUpdate() const { return step() < config_.steps && !position_.reached_target(); }

bool Scheduler::EvaluatesAt(int64_t updates) const {
  const int64_t step = updates - config_.warm_start_steps;
  if (config_.eval_tasks == 0 || step < 0) return false;
  return step == 0 || step == config_.steps || (config_.eval_every > 0 && step % config_.eval_every == 0);
}

bool Scheduler::HasRoomFor(int samples) const {
  return in_flight_ == 0 || in_flight_ + samples <= config_.max_in_flight;
}

Dispatch Scheduler::NewRollout(proto::Dispatched dispatched) {
  const uint64_t sample_seed = RandomBits(RandomBits(config_.seed, dispatched.group()), dispatched.sample());
  dispatched.set_seed(RandomBits(sample_seed, dispatched.attempt()));
  dispatched.set_step(step());
  const uint64_t rollout = position_.next_rollout();
  position_.set_next_rollout(rollout + 1);
  return {.rollout = rollout, .dispatched = std::move(dispatched)};
}

void Scheduler::StartGroup(int64_t task, bool held_out, int size, Decisions& decisions) {
  proto::Dispatched dispatched;
  dispatched.set_held_out(held_out);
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
    Dispatch& dispatch = groups_.at(retry.group).at(retry.sample).dispatch;
    decisions.drops.push_back({dispatch.rollout, "retried"});
    dispatch.dispatched.set_attempt(dispatch.dispatched.attempt() + 1);
    dispatch = NewRollout(dispatch.dispatched);
    decisions.dispatches.push_back(dispatch);
  }
}

void Scheduler::AdvanceEvaluation(Decisions& decisions) {
  while (std::ssize(groups_) < config_.eval_tasks && HasRoomFor(config_.eval_samples)) {
    StartGroup(config_.train_tasks + std::ssize(groups_), /*held_out=*/true, config_.eval_samples, decisions);
  }
  if (in_flight_ > 0) return;

  FinishedEvaluation& evaluation = decisions.evaluation.emplace(FinishedEvaluation{.step = step()});
  double total = 0;
  int64_t scored = 0;
  for (const auto& [id, group] : groups_) {
    evaluation.groups.push_back(RolloutsOf(group));
    for (const Sample& sample : group) {
      total += sample.outcome->reward.value_or(0);
      scored += sample.outcome->reward.has_value();
    }
  }
  position_.set_evaluated_updates(position_.updates());
  // A mean over the few rollouts that survived an outage says little.
  position_.set_reached_target(config_.stop_at && 2 * scored > open_ && total / scored >= *config_.stop_at);
  CloseGroups();
}

// A group that lacks a reward is replaced whole, so that every step has the same number of rollouts and every baseline
// the same number of samples.
void Scheduler::DropBrokenGroups(Decisions& decisions) {
  std::erase_if(groups_, [&](const auto& entry) {
    const Group& group = entry.second;
    if (!HasEnded(group) || IsScored(group)) return false;
    for (const Sample& sample : group) {
      decisions.drops.push_back({sample.dispatch.rollout, sample.outcome->reward ? "group_incomplete" : "no_reward"});
      const bool failed = !sample.outcome->reward;
      position_.set_infra_failures(position_.infra_failures() + sample.dispatch.dispatched.attempt() +
                                   (failed && sample.outcome->retryable));
      position_.set_task_errors(position_.task_errors() + (failed && !sample.outcome->retryable));
    }
    open_ -= std::ssize(group);
    return true;
  });
}

void Scheduler::AdvanceStep(Decisions& decisions) {
  DropBrokenGroups(decisions);
  if (!health().ok()) return;

  int64_t promising = std::ranges::count_if(
      groups_, [](const auto& entry) { return !HasEnded(entry.second) || HasSignal(entry.second); });
  for (; promising < config_.prompts_per_step && HasRoomFor(config_.group_size) &&
         std::ssize(groups_) < config_.prompts_per_step + config_.refill_groups;
       ++promising) {
    StartGroup(task_order_.At(position_.next_prompt()), /*held_out=*/false, config_.group_size, decisions);
    position_.set_next_prompt(position_.next_prompt() + 1);
  }
  if (in_flight_ > 0) return;

  // If the refills ran out, groups with no signal make up the number.
  int64_t fillers = config_.prompts_per_step - promising;
  RolloutGroups groups;
  RolloutGroups filtered;
  for (const auto& [id, group] : groups_) {
    (HasSignal(group) || fillers-- > 0 ? groups : filtered).push_back(RolloutsOf(group));
  }
  Plan(std::move(groups), std::move(filtered));
}

void Scheduler::Plan(RolloutGroups groups, RolloutGroups filtered) {
  const int64_t update = position_.updates() + 1;
  planned_ = {.update = update,
              .groups = std::move(groups),
              .filtered = std::move(filtered),
              .infra_failures = position_.infra_failures(),
              .task_errors = position_.task_errors(),
              .ends_phase = step() + 1 == 0 || step() + 1 == config_.steps || EvaluatesAt(update)};
}

void Scheduler::CloseGroups() {
  groups_.clear();
  open_ = 0;
}

}  // namespace baton
