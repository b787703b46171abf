#include "rollout/scheduler/batches.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ranges>
#include <span>

#include "absl/container/flat_hash_map.h"
#include "base/random.h"
#include "base/status.h"
#include "rollout/job/job.h"
#include "rollout/record/rollout.h"
#include "rollout/record/staleness.h"
#include "rollout/record/statistics.h"
#include "rollout/scheduler/epoch_order.h"

namespace baton {
namespace {

void DescribeWarmStart(const proto::Run& run, proto::Update& update) {
  const proto::Job::WarmStart& options = run.job().warm_start();
  proto::Batch& batch = *update.mutable_batch();
  batch.set_objective(proto::Batch::SUPERVISED);
  batch.set_first_of_phase(batch.update() == 1);
  batch.set_learning_rate(LearningRate(options.learning_rate(), batch.update(), options.steps(), options.warmup_steps(),
                                       options.schedule()));
  EpochOrder order(run.demonstrations(), Scramble(run.job().seed()));
  for (int i = 0; i < options.batch_size(); ++i) {
    update.add_demonstrations(order.At((batch.update() - 1) * options.batch_size() + i));
  }
}

using Rewards = std::vector<std::optional<double>>;

std::vector<double> Present(std::span<const std::optional<double>> rewards) {
  std::vector<double> present;
  for (const std::optional<double>& reward : rewards) {
    if (reward) present.push_back(*reward);
  }
  return present;
}

bool IsMasked(const Rollout& rollout) { return rollout.verdict && rollout.verdict->review().masked(); }

// The control experiment: each rollout gets another's reward, so there is nothing to learn.
Rewards Shuffled(const Rewards& rewards, uint64_t seed) {
  EpochOrder order(std::ssize(rewards), seed);
  Rewards shuffled(rewards.size());
  for (size_t i = 0; i < rewards.size(); ++i) shuffled[i] = rewards[order.At(i)];
  return shuffled;
}

absl::Status DescribeStep(const PlannedUpdate& plan, const proto::Run& run, const Ledger& ledger,
                          proto::Update& update) {
  const proto::Job::Train& options = run.job().train();
  const int64_t step = StepAt(run, plan.update);
  proto::Batch& batch = *update.mutable_batch();
  batch.set_first_of_phase(step == 1);
  batch.set_learning_rate(
      LearningRate(options.learning_rate(), step, options.steps(), options.warmup_steps(), options.schedule()));
  *batch.mutable_sampling() = SamplingFor(run.job(), /*held_out=*/false);

  RolloutStatistics statistics;
  StalenessMeter meter(ledger, plan.update, options.max_staleness());
  Rewards rewards;
  for (const uint64_t id : std::views::join(plan.groups)) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    ASSIGN_OR_RETURN(const int32_t stale_prefix, meter.Add(rollout.sequence));
    statistics.Add(rollout);
    rewards.push_back(IsMasked(rollout) ? std::nullopt : rollout.reward());
    update.add_rollouts(id);
    update.add_stale_prefixes(stale_prefix);
    for (const TokenSequence& later : rollout.later_sequences) {
      ASSIGN_OR_RETURN(const int32_t later_prefix, meter.Add(later));
      (*update.mutable_later_stale_prefixes())[id].add_positions(later_prefix);
    }
  }
  for (const uint64_t id : std::views::join(plan.filtered)) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, id));
    statistics.Add(rollout);
  }
  Metrics metrics = statistics.ForStep();
  metrics["staleness_mean"] = meter.mean();
  metrics["staleness_max"] = meter.max();
  metrics["stale_token_fraction"] = meter.masked_fraction();
  metrics["groups_replaced"] = plan.filtered.size();
  metrics["infra_failures"] += plan.infra_failures;
  metrics["task_errors"] += plan.task_errors;
  update.mutable_metrics()->insert(metrics.begin(), metrics.end());

  if (options.shuffle_rewards()) rewards = Shuffled(rewards, RandomBits(run.job().seed(), plan.update));
  const std::vector<float> advantages = Advantages(rewards, options.group_size(), options.advantage());
  update.mutable_advantages()->Assign(advantages.begin(), advantages.end());
  return absl::OkStatus();
}

// Tokens after the last sampled one predict nothing that is trained.
proto::TrainingSequence ToTraining(const TokenSequence& from, float advantage, int masked_prefix, bool has_top_p) {
  int size = from.size();
  while (size > 1 && from.weight_versions[size - 1] == 0) --size;
  proto::TrainingSequence sequence;
  sequence.set_advantage(advantage);
  sequence.mutable_tokens()->Assign(from.tokens.begin(), from.tokens.begin() + size);
  sequence.mutable_logprobs()->Assign(from.logprobs.begin(), from.logprobs.begin() + size);
  if (has_top_p) sequence.mutable_top_p_sizes()->Assign(from.top_p_sizes.begin(), from.top_p_sizes.begin() + size);
  for (int i = 0; i < size; ++i) sequence.add_loss_weights(from.weight_versions[i] != 0 && i >= masked_prefix ? 1 : 0);
  sequence.mutable_weight_versions()->Assign(from.weight_versions.begin(), from.weight_versions.begin() + size);
  *sequence.mutable_routing() = from.routing;
  return sequence;
}

// Gives a batch's sequences their images, and the batch each distinct file once.
class ImageCollector {
 public:
  ImageCollector(const Ledger& ledger, proto::Batch& batch) : ledger_(ledger), batch_(batch) {}

  absl::Status Add(const Rollout& rollout, proto::TrainingSequence& sequence) {
    constexpr size_t kMaxBytes = size_t{7} << 28;  // A message holds 2 GiB.
    if (rollout.sequence.images.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const proto::RunTask task, ledger_.ReadTask(rollout.dispatched.task()));
    for (const proto::Context::Image& image : rollout.sequence.images) {
      if (image.position() >= sequence.tokens_size()) break;
      ASSIGN_OR_RETURN(const std::string_view file, ImageFile(rollout, task.task(), image));
      if (!indices_.contains(file)) {
        bytes_ += file.size();
        if (bytes_ > kMaxBytes)
          return BadInput("a step's images exceed 1.75 GiB; use smaller ones, or lower train.prompts_per_step");
        const int index = batch_.image_files_size();
        indices_[batch_.add_image_files()->assign(file)] = index;
      }
      proto::TrainingSequence::Image& placed = *sequence.add_images();
      placed.set_position(image.position());
      placed.set_file(indices_.at(file));
    }
    return absl::OkStatus();
  }

 private:
  const Ledger& ledger_;
  proto::Batch& batch_;
  absl::flat_hash_map<std::string_view, int> indices_;  // The keys are the batch's own strings.
  size_t bytes_ = 0;
};

// Unless some data set has a weight, each counts by its size, so that an epoch holds every task once.
std::vector<DataSet> TrainSets(const proto::Run& run) {
  const bool weighted = std::ranges::any_of(run.job().tasks(), &proto::Job::DataSet::has_weight);
  std::vector<DataSet> sets;
  for (const int64_t size : run.train_set_sizes()) {
    const proto::Job::DataSet& source = run.job().tasks(sets.size());
    const double default_weight = weighted ? 1 : size;
    sets.push_back({.tasks = size,
                    .weight = source.has_weight() ? source.weight() : default_weight,
                    .max_in_flight = source.max_in_flight()});
  }
  return sets;
}

std::vector<DataSet> EvalSets(const proto::Run& run) {
  std::vector<DataSet> sets;
  for (const auto* sources : {&run.job().eval().tasks(), &run.job().tasks()}) {
    for (const proto::Job::DataSet& source : *sources) {
      sets.push_back({.tasks = run.eval_set_sizes(sets.size()), .max_in_flight = source.max_in_flight()});
    }
  }
  return sets;
}

}  // namespace

SchedulerConfig SchedulerConfigFor(const proto::Run& run) {
  const proto::Job& job = run.job();
  const proto::Job::Train& train = job.train();
  return {.seed = static_cast<uint64_t>(job.seed()),
          .deterministic = job.deterministic(),
          .warm_start_steps = WarmStartSteps(run),
          .first_step = StepAt(run, run.branch().checkpoint().updates()),
          .steps = TrainSteps(run),
          .train_sets = TrainSets(run),
          .prompts_per_step = train.prompts_per_step(),
          .group_size = train.group_size(),
          .refill_groups = train.refill_groups(),
          .max_staleness = train.max_staleness(),
          .max_stragglers = static_cast<int64_t>(train.straggler_share() * train.prompts_per_step()),
          .eval_sets = EvalSets(run),
          .eval_samples = job.eval().samples(),
          .eval_every = job.eval().every(),
          .stop_at = job.eval().has_stop_at() ? std::optional(job.eval().stop_at()) : std::nullopt,
          .max_in_flight = job.rollout().max_in_flight(),
          .max_retries = job.rollout().max_retries()};
}

std::vector<float> Advantages(const Rewards& rewards, int group_size, std::string_view method) {
  constexpr double kEpsilon = 1e-6;
  const double batch_deviation = StandardDeviation(Present(rewards));
  std::vector<float> advantages;
  for (size_t start = 0; start < rewards.size(); start += group_size) {
    const std::span group(&rewards[start], group_size);
    const std::vector<double> baseline = Present(group);
    const double deviation = StandardDeviation(baseline);
    const double mean = deviation == 0 ? 0 : Mean(baseline);
    const double scale = method == "mean" ? 1 : (method == "batch_std" ? batch_deviation : deviation) + kEpsilon;
    for (const std::optional<double>& reward : group) {
      advantages.push_back(deviation == 0 || !reward ? 0 : (*reward - mean) / scale);
    }
  }
  return advantages;
}

double LearningRate(double peak, int64_t step, int64_t steps, int64_t warmup_steps, std::string_view schedule) {
  constexpr double kFloor = 0.1;
  if (step <= warmup_steps) return peak * step / warmup_steps;
  if (schedule == "constant") return peak;
  const double done = static_cast<double>(step - warmup_steps - 1) / (steps - warmup_steps);
  const double left = schedule == "linear" ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return peak * (kFloor + (1 - kFloor) * left);
}

absl::StatusOr<proto::Update> DescribeUpdate(const PlannedUpdate& plan, const proto::Run& run, const Ledger& ledger) {
  proto::Update update;
  update.mutable_batch()->set_update(plan.update);
  if (plan.groups.empty()) {
    DescribeWarmStart(run, update);
  } else {
    RETURN_IF_ERROR(DescribeStep(plan, run, ledger, update));
  }
  (*update.mutable_metrics())["learning_rate"] = update.batch().learning_rate();
  return update;
}

absl::StatusOr<proto::Batch> BuildBatch(const proto::Update& update, const Ledger& ledger) {
  proto::Batch batch = update.batch();
  for (const int64_t index : update.demonstrations()) {
    ASSIGN_OR_RETURN(*batch.add_sequences(), ledger.ReadDemonstration(index));
  }
  ImageCollector images(ledger, batch);
  for (int i = 0; i < update.rollouts_size(); ++i) {
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, update.rollouts(i)));
    for (int number = 0; number < rollout.sequence_count(); ++number) {
      const TokenSequence& tokens = rollout.SequenceAt(number);
      const int masked_prefix = IsMasked(rollout) ? tokens.size() : StalePrefix(update, i, number);
      proto::TrainingSequence& sequence = *batch.add_sequences() =
          ToTraining(tokens, update.advantages(i), masked_prefix, batch.sampling().top_p() < 1);
      sequence.set_rollout(rollout.id);
      sequence.set_group(rollout.dispatched.group());
      if (const std::optional<double> reward = rollout.reward()) sequence.set_reward(*reward);
      if (number == 0) RETURN_IF_ERROR(images.Add(rollout, sequence));  // No other has any.
    }
  }
  return batch;
}

}  // namespace baton
