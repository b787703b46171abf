// Decides which rollouts start, which are trained on, and when the job is over.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/ledger.pb.h"
#include "rollout/scheduler/task_mix.h"

namespace baton {

struct SchedulerConfig {
  uint64_t seed = 0;
  bool deterministic = false;  // Needs a `max_staleness` of 0.
  int64_t warm_start_steps = 0;
  int64_t first_step = 0;  // Above 0 in a branched run.
  int64_t steps = 0;
  std::vector<DataSet> train_sets;
  int prompts_per_step = 1;
  int group_size = 1;
  int refill_groups = 0;  // Extra groups that a step may sample in place of those with no signal.
  int max_staleness = 0;
  int64_t max_stragglers = 0;  // Groups that may be left to pass the staleness bound, at any one time.
  std::vector<DataSet> eval_sets;
  int eval_samples = 1;
  int eval_every = 0;
  std::optional<double> stop_at;
  int max_in_flight = 1;  // Under this cap or a data set's, a group always starts whole, even if it alone is larger.
  int max_retries = 0;
};

struct Outcome {
  std::optional<double> reward;
  bool retryable = false;  // With no reward: the failure was ours, not the task's.
};

struct Dispatch {
  uint64_t rollout = 0;
  proto::Dispatched dispatched;
};

struct Drop {
  uint64_t rollout = 0;
  std::string reason;
};

using RolloutGroups = std::vector<std::vector<uint64_t>>;

// The next batch. A warm-start batch has no rollouts.
struct PlannedUpdate {
  int64_t update = 0;
  RolloutGroups groups;        // To train on.
  RolloutGroups filtered;      // Scored, but replaced for lack of signal.
  int64_t infra_failures = 0;  // These two are of the groups dropped since the last update.
  int64_t task_errors = 0;
};

// Its rollouts are the held-out ones from `first_rollout` on that were not dropped.
struct FinishedEvaluation {
  int64_t step = 0;
  uint64_t first_rollout = 0;
};

// The caller must commit these together with position(), and settle every rollout that they drop or evaluate.
struct Decisions {
  std::vector<Drop> drops;  // One that is still running must be cancelled, and gets no OnEnded.
  std::vector<uint64_t> evaluated;
  std::optional<FinishedEvaluation> evaluation;
  std::vector<Dispatch> dispatches;

  bool empty() const { return drops.empty() && evaluated.empty() && !evaluation && dispatches.empty(); }
};

// A pure state machine: no I/O, no threads, and the time is passed in. Its lasting state is position() and the open
// rollouts, so a scheduler built from those after a crash carries on as the old one would have.
//
// Two rules bound staleness. Dispatch: no more groups are open than the next `max_staleness` + 1 steps will train.
// Wait: a step takes the oldest groups that have ended, but not if that leaves more than `max_stragglers` others too
// late for the bound. With a bound of 0 this is synchronous RL. No step is planned during an evaluation.
//
// With a bound of 0, a group starts only once its step is sure to need it, and a step waits for all that started. So
// the batches follow from the rollouts' outcomes, in whatever order those come. A deterministic job also keeps timing
// and failures out of the seeds, and out of an evaluation's mean.
class Scheduler {
 public:
  Scheduler(const SchedulerConfig& config, proto::Position position);

  // After a restart: call for each open rollout in the order of their ids, then OnEnded for those that had ended.
  void Restore(const Dispatch& dispatch);

  void OnEnded(const proto::Dispatched& dispatched, const Outcome& outcome, absl::Time now);

  // The planned update has entered the weights. The caller settles its rollouts, the filtered ones too.
  void OnUpdateCommitted();

  // Call after every input, and now and then while a retry waits.
  Decisions Advance(absl::Time now);

  const proto::Position& position() const { return position_; }
  const std::optional<PlannedUpdate>& planned_update() const { return planned_; }
  int64_t step() const { return position_.updates() - config_.warm_start_steps; }
  bool evaluating() const;
  bool done() const { return !evaluating() && !WantsUpdate() && groups_.empty(); }

  // Whether the warm start or the job ends, or an evaluation follows, after so many updates.
  bool EndsPhase(int64_t updates) const;

  // The data position with the open groups' tasks put back: where a run that has none of them goes on.
  proto::DataPosition UntrainedData() const;

  // An error once so many groups in a row have failed that going on is pointless.
  absl::Status health() const;

  // Rollouts that have ended, and that are needed, for the next step or the current evaluation.
  int64_t ended() const;
  int64_t wanted() const;

 private:
  struct Sample {
    Dispatch dispatch;
    std::optional<Outcome> outcome;  // Empty while it runs, or waits to be retried.
  };

  struct Group {
    std::vector<Sample> samples;
    int running = 0;
    int64_t step = 0;  // When its oldest rollout started.
    // These two are set once it has ended.
    bool scored = false;
    bool has_signal = false;

    const proto::Dispatched& any() const { return samples.back().dispatch.dispatched; }
    std::vector<uint64_t> Rollouts() const;
  };

  struct Retry {
    uint64_t group = 0;
    int sample = 0;
  };

  struct Load {
    int64_t end_task = 0;
    int64_t cap = 0;
    int64_t in_flight = 0;
  };

  bool WantsUpdate() const;
  bool EvaluatesAt(int64_t updates) const;
  Load& LoadOf(int64_t task);
  bool HasRoomFor(int64_t task, int samples);
  uint64_t SeedOf(const proto::Dispatched& dispatched) const;
  Dispatch NewRollout(proto::Dispatched dispatched);
  void StartGroup(int64_t task, int size, Decisions& decisions);
  void StartRetries(absl::Time now, Decisions& decisions);
  void AdvanceEvaluation(Decisions& decisions);
  void DropBrokenGroups(Decisions& decisions);
  void DropSurplusGroups(Decisions& decisions);
  std::vector<uint64_t> FilteredGroups() const;
  bool LeavesFewStragglers(std::span<const uint64_t> left) const;
  void TryToPlan();
  RolloutGroups TakeGroups(const std::vector<uint64_t>& ids);
  void StartTrainingGroups(Decisions& decisions);

  SchedulerConfig config_;
  proto::Position position_;
  TaskMix mix_;
  int64_t train_tasks_ = 0;
  int64_t eval_tasks_ = 0;
  std::vector<Load> loads_;           // For each data set: those for training, then the held-out ones.
  std::map<uint64_t, Group> groups_;  // The open ones that are in no plan, oldest first.
  std::multimap<absl::Time, Retry> retries_;
  std::optional<PlannedUpdate> planned_;
  int64_t in_flight_ = 0;
  int64_t broken_in_a_row_ = 0;
};

}  // namespace baton
