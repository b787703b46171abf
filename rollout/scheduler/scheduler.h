// Decides which rollouts start, which are trained on, and when the job is over.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/ledger.pb.h"
#include "rollout/scheduler/epoch_order.h"

namespace baton {

struct SchedulerConfig {
  uint64_t seed = 0;
  int64_t warm_start_steps = 0;
  int64_t steps = 0;
  int64_t train_tasks = 0;
  int prompts_per_step = 1;
  int group_size = 1;
  int refill_groups = 0;  // Extra groups that a step may sample in place of those with no signal.
  int64_t eval_tasks = 0;
  int eval_samples = 1;
  int eval_every = 0;
  std::optional<double> stop_at;
  int max_in_flight = 1;  // A group always starts whole, even if it alone is larger.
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
  RolloutGroups filtered;      // Sampled for this step and scored, but replaced for lack of signal.
  int64_t infra_failures = 0;  // These two are of the groups dropped on the way.
  int64_t task_errors = 0;
  bool ends_phase = false;  // An evaluation or the end of the job follows, so these weights must be kept.
};

struct FinishedEvaluation {
  int64_t step = 0;
  RolloutGroups groups;  // One for each task.
};

// The caller must commit these together with position(), and settle every rollout that they drop or evaluate.
struct Decisions {
  std::vector<Drop> drops;
  std::vector<Dispatch> dispatches;
  std::optional<FinishedEvaluation> evaluation;
};

// A pure state machine: no I/O, no threads, and the time is passed in. Its lasting state is position() and the open
// rollouts, so a scheduler built from those after a crash carries on as the old one would have.
//
// It is synchronous: a step's rollouts are all sampled from the weights of the step before. Whether those weights are
// being served yet is the inference pool's concern.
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
  bool evaluating() const;
  bool done() const { return !evaluating() && !WantsUpdate(); }

  // An error once so many groups in a row have failed that going on is pointless.
  absl::Status health() const;

  // Rollouts that have ended, and that are needed, in the current step or evaluation.
  int64_t ended() const { return open_ - in_flight_; }
  int64_t wanted() const;

 private:
  struct Sample {
    Dispatch dispatch;
    std::optional<Outcome> outcome;  // Empty while it runs, or waits to be retried.
  };
  using Group = std::vector<Sample>;

  struct Retry {
    uint64_t group = 0;
    int sample = 0;
  };

  int64_t step() const;
  bool WantsUpdate() const;
  bool EvaluatesAt(int64_t updates) const;
  bool HasRoomFor(int samples) const;
  Dispatch NewRollout(proto::Dispatched dispatched);
  void StartGroup(int64_t task, bool held_out, int size, Decisions& decisions);
  void StartRetries(absl::Time now, Decisions& decisions);
  void AdvanceEvaluation(Decisions& decisions);
  void DropBrokenGroups(Decisions& decisions);
  void AdvanceStep(Decisions& decisions);
  void Plan(RolloutGroups groups, RolloutGroups filtered);
  void CloseGroups();

  SchedulerConfig config_;
  proto::Position position_;
  EpochOrder task_order_;
  std::map<uint64_t, Group> groups_;  // All for one step, or all for one evaluation.
  std::multimap<absl::Time, Retry> retries_;
  std::optional<PlannedUpdate> planned_;
  int64_t open_ = 0;
  int64_t in_flight_ = 0;
  int64_t broken_in_a_row_ = 0;
};

}  // namespace baton
