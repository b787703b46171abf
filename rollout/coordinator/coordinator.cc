#include "rollout/coordinator/coordinator.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/job/inputs.h"
#include "rollout/job/job.h"
#include "rollout/record/statistics.h"
#include "rollout/scheduler/batches.h"

namespace baton {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);
constexpr absl::Duration kPingInterval = absl::Seconds(10);

int MaxCommands(const proto::Job& job) {
  constexpr int kCommandsPerCore = 4;
  if (job.sandbox().max_commands() > 0) return job.sandbox().max_commands();
  return kCommandsPerCore * std::max<int>(2, std::thread::hardware_concurrency());
}

// A coordinator that was just killed may hold the ledger's lock for a moment longer than its launcher lived.
absl::StatusOr<std::unique_ptr<Ledger>> OpenLedger(const fs::path& folder) {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(5);
  for (;; absl::SleepFor(kTick)) {
    absl::StatusOr<std::unique_ptr<Ledger>> ledger = Ledger::OpenToWrite(folder);
    if (!absl::IsUnavailable(ledger.status()) || MonotonicNow() > deadline) return ledger;
  }
}

// The link is relative, so that the run's folder can be moved.
absl::Status PointAtCheckpoint(const RunFolder& folder, const proto::Checkpoint& checkpoint) {
  if (checkpoint.name().empty()) return absl::OkStatus();
  const fs::path link = folder.model().string() + ".partial";
  std::error_code error;
  fs::remove(link, error);
  fs::create_directory_symlink(folder.checkpoints().filename() / checkpoint.name(), link, error);
  if (!error) fs::rename(link, folder.model(), error);
  return error ? absl::InternalError(absl::StrCat("cannot update ", folder.model().string(), ": ", error.message()))
               : absl::OkStatus();
}

proto::Settled Dropped(std::string_view reason) {
  proto::Settled settled;
  settled.set_drop_reason(reason);
  return settled;
}

}  // namespace

absl::StatusOr<proto::Progress::State> Coordinator::Run(const Options& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, OpenLedger(options.folder.ledger()));
  ASSIGN_OR_RETURN(RunInputs inputs, ledger->ReadInputs());
  ASSIGN_OR_RETURN(std::unique_ptr<ChatFormat> format, LoadChatFormat(inputs.run));
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  progress.set_epoch(progress.epoch() + 1);
  progress.set_state(proto::Progress::STARTED);
  progress.clear_error();
  ledger->Put(progress);
  RETURN_IF_ERROR(ledger->Commit());

  Coordinator coordinator(options, *ledger, std::move(inputs), std::move(progress), std::move(format));
  ASSIGN_OR_RETURN(const std::unique_ptr<WorkerService> service,
                   WorkerService::Start(options.address, coordinator.loop_, coordinator));
  const absl::StatusOr<proto::Progress::State> outcome = coordinator.RunToEnd();
  const absl::Status concluded = coordinator.Conclude(outcome);
  return outcome.ok() && !concluded.ok() ? concluded : outcome;
}

Coordinator::Coordinator(const Options& options, Ledger& ledger, RunInputs inputs, proto::Progress progress,
                         std::unique_ptr<ChatFormat> format)
    : options_(options),
      ledger_(ledger),
      inputs_(std::move(inputs)),
      progress_(std::move(progress)),
      format_(std::move(format)),
      agent_(MakeAgent(inputs_.run.job(), format_.get())),
      loop_(ledger),
      scheduler_(SchedulerConfigFor(inputs_.run), progress_.position()),
      trainer_(inputs_, ledger, MonotonicNow()),
      sandboxes_(loop_, options.node_address, progress_.epoch(), MaxCommands(inputs_.run.job())),
      metrics_(options.folder, inputs_.run),
      display_(inputs_.run),
      services_{.job = inputs_.run.job(),
                .agent = *agent_,
                .ledger = ledger,
                .loop = loop_,
                .inference = inference_,
                .sandboxes = sandboxes_,
                .on_verdict = [this](const Rollout& rollout) { OnVerdict(rollout); }},
      evaluation_start_(MonotonicNow()) {}

absl::Status Coordinator::Recover() {
  RETURN_IF_ERROR(metrics_.Rebuild(ledger_, scheduler_.evaluating()));
  RETURN_IF_ERROR(PointAtCheckpoint(options_.folder, progress_.checkpoint()));
  ASSIGN_OR_RETURN(const std::vector<uint64_t> open, ledger_.ReadOpenRollouts());
  std::vector<Rollout> rollouts;
  std::vector<std::string> sandboxes;
  for (const uint64_t id : open) {
    ASSIGN_OR_RETURN(rollouts.emplace_back(), ReadRollout(ledger_, id));
    scheduler_.Restore({.rollout = id, .dispatched = rollouts.back().dispatched});
    sandboxes.push_back(Episode::SandboxId(id));
  }
  ASSIGN_OR_RETURN(const proto::ClaimReply claim, sandboxes_.Claim(sandboxes, /*shut_down=*/false));
  for (const std::string& limit : claim.unenforced()) display_.Warn(limit);
  if (format_ != nullptr && format_->name() == "plain") {
    display_.Warn("the model has no chat format that Baton knows, so it gets a plain-text one");
  }
  const absl::flat_hash_set<std::string> alive(claim.alive().begin(), claim.alive().end());
  for (Rollout& rollout : rollouts) {
    const bool sandbox_alive = alive.contains(Episode::SandboxId(rollout.id));
    StartEpisode(std::move(rollout), sandbox_alive);
  }
  if (inputs_.run.kind() == proto::Run::EVAL && format_ != nullptr) RecordWeights({});
  return absl::OkStatus();
}

absl::StatusOr<proto::Progress::State> Coordinator::RunToEnd() {
  RETURN_IF_ERROR(Recover());
  while (!scheduler_.done() || (inputs_.run.kind() == proto::Run::TRAIN && !trainer_.dismissed())) {
    if (options_.interruption == Interruption::kPreempted) return proto::Progress::PREEMPTED;
    if (options_.interruption == Interruption::kNoWorker)
      return absl::AbortedError("the worker failed; see " + options_.folder.worker_log().string());
    RETURN_IF_ERROR(loop_.Turn(kTick));
    RETURN_IF_ERROR(Advance(MonotonicNow()));
  }
  // The effects of the last decisions write the last metrics.
  RETURN_IF_ERROR(loop_.Turn(absl::ZeroDuration()));
  RETURN_IF_ERROR(failure_);
  return proto::Progress::FINISHED;
}

// Sandboxes are kept only for a preempted run. Those of a failed one are rebuilt from the record if it is resumed.
absl::Status Coordinator::Conclude(const absl::StatusOr<proto::Progress::State>& outcome) {
  display_.Clear();
  inference_.DismissWorkers();
  progress_.set_state(outcome.value_or(proto::Progress::FAILED));
  progress_.set_error(ToValidUtf8(outcome.status().message()));
  ledger_.Put(progress_);
  const absl::Status committed = ledger_.Commit();
  if (progress_.state() != proto::Progress::PREEMPTED) sandboxes_.Claim({}, /*shut_down=*/true).IgnoreError();
  return committed;
}

absl::Status Coordinator::Advance(absl::Time now) {
  RETURN_IF_ERROR(failure_);
  RETURN_IF_ERROR(sandboxes_.health());
  const std::vector<uint64_t> expired = leases_.Expire(now);
  for (const uint64_t epoch : expired) inference_.RemoveWorker(epoch);
  if (!expired.empty() && leases_.empty()) options_.on_last_worker_silent();
  RETURN_IF_ERROR(PinModel(inference_.weights()));
  if (now >= next_ping_) {
    sandboxes_.Ping();
    next_ping_ = now + kPingInterval;
  }
  if (!scheduler_.evaluating()) evaluation_start_ = now;
  RETURN_IF_ERROR(Apply(scheduler_.Advance(now), now));
  if (const absl::Status health = scheduler_.health(); !health.ok()) {
    return absl::AbortedError(absl::StrCat(health.message(), ". The last failure: ", last_rollout_failure_));
  }
  RETURN_IF_ERROR(trainer_.Advance(scheduler_, now));
  inference_.Flush(scheduler_.position().updates());
  display_.Show(scheduler_, now);
  return absl::OkStatus();
}

// A run must not go on with another model than it began with. Random weights are fixed by the seed.
absl::Status Coordinator::PinModel(const proto::WeightVersion& weights) {
  if (weights.updates() > 0 || weights.checksum() == 0 || weights.checksum() == progress_.model_checksum() ||
      inputs_.run.job().model().init() == "random") {
    return absl::OkStatus();
  }
  if (progress_.model_checksum() != 0) {
    return BadInput("the weights in ", inputs_.run.model_folder(), " have changed since the run began");
  }
  progress_.set_model_checksum(weights.checksum());
  SaveProgress();
  return absl::OkStatus();
}

absl::Status Coordinator::Apply(const Decisions& decisions, absl::Time now) {
  if (decisions.evaluation) RETURN_IF_ERROR(RecordEvaluation(*decisions.evaluation, now));
  for (const Drop& drop : decisions.drops) Settle({{drop.rollout}}, Dropped(drop.reason));
  for (const Dispatch& dispatch : decisions.dispatches) {
    proto::RolloutEvent event;
    *event.mutable_dispatched() = dispatch.dispatched;
    ledger_.Append(dispatch.rollout, 0, event);
    Rollout rollout{.id = dispatch.rollout};
    CHECK_OK(rollout.Apply(event));
    StartEpisode(std::move(rollout), /*sandbox_alive=*/false);
  }
  if (decisions.evaluation || !decisions.drops.empty() || !decisions.dispatches.empty()) SaveProgress();
  return absl::OkStatus();
}

absl::Status Coordinator::RecordEvaluation(const FinishedEvaluation& finished, absl::Time now) {
  proto::Evaluation evaluation;
  evaluation.set_step(finished.step);
  RolloutStatistics statistics;
  for (const std::vector<uint64_t>& group : finished.groups) {
    RETURN_IF_ERROR(statistics.AddGroup(ledger_, group).status());
    evaluation.mutable_rollouts()->Add(group.begin(), group.end());
  }
  const Metrics metrics = statistics.ForEvaluation();
  evaluation.mutable_metrics()->insert(metrics.begin(), metrics.end());
  (*evaluation.mutable_metrics())["time"] = absl::ToDoubleSeconds(now - evaluation_start_);
  ledger_.Put(evaluation);
  proto::Settled settled;
  settled.set_evaluated_at_step(finished.step);
  Settle(finished.groups, settled);
  loop_.AfterCommit([this, evaluation] {
    failure_.Update(metrics_.OnEvaluation(evaluation));
    display_.OnEvaluation(evaluation);
  });
  return absl::OkStatus();
}

// One commit holds the update, the fate of each of its rollouts, and the scheduler's new position.
void Coordinator::RecordUpdate(const proto::Update& update) {
  ledger_.Put(update);
  proto::Settled trained;
  trained.set_trained_at_step(StepAt(inputs_.run, update.batch().update()));
  Settle(scheduler_.planned_update()->groups, trained);
  Settle(scheduler_.planned_update()->filtered, Dropped("no_signal"));
  scheduler_.OnUpdateCommitted();
  SaveProgress();
  loop_.AfterCommit([this, update, evaluation_follows = scheduler_.evaluating()] {
    failure_.Update(metrics_.OnUpdate(update, evaluation_follows));
    display_.OnUpdate(update);
  });
}

proto::WeightVersion Coordinator::RecordWeights(proto::WeightVersion weights) {
  progress_.set_weight_version(progress_.weight_version() + 1);
  weights.set_version(progress_.weight_version());
  ledger_.Put(weights);
  SaveProgress();
  loop_.AfterCommit([this, weights] { inference_.Serve(weights); });
  return weights;
}

void Coordinator::StartEpisode(Rollout rollout, bool sandbox_alive) {
  std::unique_ptr<Episode>& episode = episodes_[rollout.id];
  const proto::RunTask& task = inputs_.tasks.at(rollout.dispatched.task());
  episode = std::make_unique<Episode>(services_, task, std::move(rollout), sandbox_alive);
  episode->Advance();
}

void Coordinator::OnVerdict(const Rollout& rollout) {
  if (!rollout.reward()) {
    const proto::Task& task = inputs_.tasks[rollout.dispatched.task()].task();
    last_rollout_failure_ = absl::StrCat("task ", task.id(), ": ", rollout.verdict->note());
    display_.Warn(absl::StrCat("no reward for ", last_rollout_failure_));
  }
  scheduler_.OnEnded(rollout.dispatched,
                     {.reward = rollout.reward(), .retryable = rollout.end_reason() == proto::INFRA_FAILURE},
                     MonotonicNow());
  const uint64_t id = rollout.id;
  unsettled_[id] = rollout.events;
  episodes_.erase(id);
}

void Coordinator::Settle(const RolloutGroups& groups, const proto::Settled& settled) {
  proto::RolloutEvent event;
  *event.mutable_settled() = settled;
  for (const std::vector<uint64_t>& group : groups) {
    for (const uint64_t id : group) ledger_.Append(id, unsettled_.extract(id).mapped(), event);
  }
}

void Coordinator::SaveProgress() {
  *progress_.mutable_position() = scheduler_.position();
  ledger_.Put(progress_);
}

absl::StatusOr<proto::Lease> Coordinator::Join(const proto::JoinRequest& request) {
  if (request.trainer() && inputs_.run.kind() != proto::Run::TRAIN) return BadInput("this run does not train");
  progress_.set_epoch(progress_.epoch() + 1);
  SaveProgress();
  leases_.Grant(progress_.epoch(), MonotonicNow());
  proto::Lease lease;
  lease.set_epoch(progress_.epoch());
  lease.set_ttl_seconds(absl::ToDoubleSeconds(Leases::kTimeToLive));
  *lease.mutable_spec() = WorkerSpecFor(inputs_.run, options_.folder.checkpoints());
  return lease;
}

absl::Status Coordinator::Renew(uint64_t epoch) { return leases_.Renew(epoch, MonotonicNow()); }

absl::StatusOr<proto::RewindReply> Coordinator::Rewind(const proto::LeaseRef& lease) {
  trainer_.Rewind(lease.epoch(), progress_.checkpoint().updates());
  display_.OnRewind(scheduler_.position().updates() - progress_.checkpoint().updates());
  proto::RewindReply reply;
  if (progress_.has_checkpoint()) *reply.mutable_checkpoint() = progress_.checkpoint();
  return reply;
}

void Coordinator::LeaseBatch(uint64_t epoch, TrainerDesk::OnBatch on_batch) {
  trainer_.Lease(epoch, std::move(on_batch));
}

absl::StatusOr<proto::Acknowledged> Coordinator::CommitStep(const proto::CommitStepRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<proto::Update> update, trainer_.Commit(request, MonotonicNow()));
  if (update) RecordUpdate(*update);
  return proto::Acknowledged();
}

absl::StatusOr<proto::WeightVersion> Coordinator::PublishWeights(const proto::PublishWeightsRequest& request) {
  RETURN_IF_ERROR(trainer_.CheckHolds(request.epoch(), request.weights().updates()));
  return RecordWeights(request.weights());
}

absl::StatusOr<proto::Acknowledged> Coordinator::ReportCheckpoint(const proto::ReportCheckpointRequest& request) {
  RETURN_IF_ERROR(trainer_.CheckHolds(request.epoch(), request.checkpoint().updates()));
  *progress_.mutable_checkpoint() = request.checkpoint();
  SaveProgress();
  loop_.AfterCommit([this, request] { failure_.Update(PointAtCheckpoint(options_.folder, request.checkpoint())); });
  return proto::Acknowledged();
}

}  // namespace baton
