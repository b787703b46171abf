#include "rollout/coordinator/workforce.h"

#include <utility>

#include "base/clock.h"
#include "base/status.h"
#include "rollout/job/job.h"
#include "rollout/record/checkpoints.h"
#include "rollout/record/moments.h"

namespace baton {

Workforce::Workforce(Services services, absl::Time now)
    : services_(std::move(services)),
      leases_(absl::Seconds(services_.run.job().worker().lease_seconds()),
              absl::Seconds(services_.run.job().worker().stall_seconds())),
      trainer_(services_.run, services_.ledger, services_.scheduler, now) {}

absl::Status Workforce::Advance(absl::Time now) {
  RETURN_IF_ERROR(failure_);
  const auto is_idle = [&](uint64_t epoch) {
    const proto::JoinRequest& worker = leases_.worker(epoch);
    return (!worker.inference() || inference_.IsIdle(epoch)) &&
           (!worker.trainer() || (trainer_.epoch() == epoch && trainer_.idle()));
  };
  for (const Leases::Lapse& lapse : leases_.Advance(is_idle, now)) {
    const proto::JoinRequest worker = leases_.worker(lapse.epoch);
    services_.display.Warn(absl::StrCat("worker ", worker.pid(), " on ", worker.host(), " ", lapse.cause));
    EndLease(lapse.epoch);
    services_.on_lapse(worker);
  }
  if (winding_down_) return absl::OkStatus();
  if (!trains()) RETURN_IF_ERROR(PinModel(inference_.weights()));
  RETURN_IF_ERROR(trainer_.Advance(WantsWrittenWeights(), now));
  inference_.Flush(services_.scheduler.position().updates());
  return absl::OkStatus();
}

void Workforce::WindDown(absl::Time now) {
  winding_down_ = true;
  leases_.GiveNotice();
  leases_.Shorten(now);
}

// An external trainer is waited for until it leaves, since only the reply tells it that the job ended well.
bool Workforce::trainer_dismissed() const {
  return trainer_.dismissed() && (!has_external_trainer() || trainer_.epoch() == 0);
}

std::string Workforce::MissingRoles() const {
  const bool inference = NeedsModel(services_.run.job()) && !leases_.Any(&proto::JoinRequest::inference);
  const bool trainer = trains() && !trainer_.dismissed() && !leases_.Any(&proto::JoinRequest::trainer);
  return absl::StrCat(inference ? "inference" : "", inference && trainer ? "," : "", trainer ? "trainer" : "");
}

bool Workforce::WantsWrittenWeights() const {
  const proto::Job::Worker& options = services_.run.job().worker();
  if (has_external_trainer()) return true;
  return options.count() > 1 || leases_.Any([](const proto::JoinRequest& worker) { return !worker.trainer(); });
}

// A run must not go on with another model than it began with. Random weights are fixed by the seed. An
// external trainer's files may differ where its weights do not.
absl::Status Workforce::PinModel(const proto::WeightVersion& weights) {
  proto::Progress& progress = services_.progress;
  if (weights.updates() > 0 || weights.checksum() == 0 || weights.checksum() == progress.model_checksum() ||
      services_.run.job().model().init() == "random" || weights.checksum_of_files()) {
    return absl::OkStatus();
  }
  if (progress.model_checksum() != 0) {
    return BadInput("the weights in ", services_.run.model_folder(), " have changed since the run began");
  }
  progress.set_model_checksum(weights.checksum());
  services_.save_progress();
  return absl::OkStatus();
}

// The weights of a step that is being redone are recorded, but never served.
proto::WeightVersion Workforce::RecordWeights(proto::WeightVersion weights) {
  services_.progress.set_weight_version(services_.progress.weight_version() + 1);
  weights.set_version(services_.progress.weight_version());
  services_.ledger.Put(weights);
  services_.save_progress();
  if (weights.updates() == services_.scheduler.position().updates()) {
    services_.loop.AfterCommit([this, weights] { inference_.Serve(weights, /*from_trainer=*/trains()); });
  }
  return weights;
}

absl::StatusOr<proto::Lease> Workforce::Join(const proto::JoinRequest& request) {
  if (!NeedsModel(services_.run.job())) return BadInput("this run's agent has no model, and needs no worker");
  if (request.trainer() && !trains()) return BadInput("this run does not train");
  if (request.trainer() && request.external_trainer() != has_external_trainer()) {
    return BadInput(has_external_trainer()
                        ? "this run has trainer.external, so its trainer is a program that uses baton.Trainer"
                        : "this run has Baton's own trainer; start one with trainer.external = true for yours");
  }
  if (winding_down_) return absl::UnavailableError("the job is being preempted");
  if (!trains() && inference_.weights().version() == 0 && leases_.empty()) RecordWeights({});
  services_.progress.set_epoch(services_.progress.epoch() + 1);
  services_.save_progress();
  leases_.Grant(services_.progress.epoch(), request, MonotonicNow());
  services_.ledger.Append(JoinMoment(services_.progress.epoch(), request));
  proto::Lease lease;
  lease.set_epoch(services_.progress.epoch());
  lease.set_ttl_seconds(services_.run.job().worker().lease_seconds());
  *lease.mutable_spec() = WorkerSpecFor(services_.run, services_.folder);
  return lease;
}

void Workforce::EndLease(uint64_t epoch) {
  if (leases_.Holds(epoch)) services_.ledger.Append(MomentOf(proto::Moment::WORKER_LEFT, epoch));
  leases_.End(epoch);
  inference_.RemoveWorker(epoch);
  trainer_.OnLeaseEnded(epoch);
}

void Workforce::OnStreamOpened(uint64_t epoch, InferencePool::Stream stream) {
  inference_.AddWorker(epoch, leases_.worker(epoch).trainer(), std::move(stream));
}

void Workforce::OnReport(uint64_t epoch, const proto::InferenceReport& report) {
  const absl::Status status = inference_.OnReport(epoch, report);
  if (absl::IsAborted(status)) {
    services_.display.Warn(absl::StrCat("worker ", leases_.worker(epoch).pid(), " is dismissed: ", status.message()));
    return EndLease(epoch);
  }
  if (!absl::IsDataLoss(status) || !trains()) return failure_.Update(WithContext(status, "inference worker"));
  // The next trainer publishes the same step afresh.
  services_.on_incident(
      absl::StrCat("published weights were damaged, so the trainer starts again: ", status.message()));
  inference_.Withdraw();
  EndLease(trainer_.epoch());
}

absl::Status Workforce::ForgetDamagedCheckpoint(const proto::RewindRequest& request) {
  auto& kept = *services_.progress.mutable_checkpoints();
  if (kept.empty() || kept.rbegin()->name() != request.damaged()) {
    return absl::DataLossError("the checkpoint that this run branched from is damaged: " + request.damage());
  }
  kept.RemoveLast();
  services_.on_incident("a damaged checkpoint was discarded, and its steps are redone: " + request.damage());
  return absl::OkStatus();
}

// The link moves before the reply lets the trainer delete what it led to.
proto::KeptCheckpoints Workforce::SaveCheckpoints() {
  const std::vector<proto::Checkpoint> kept = KeptCheckpoints(services_.run, services_.progress);
  services_.save_progress();
  services_.loop.AfterCommit([this, kept] { failure_.Update(LinkModel(services_.folder, kept)); });
  proto::KeptCheckpoints reply;
  for (const proto::Checkpoint& checkpoint : kept) reply.add_names(checkpoint.name());
  return reply;
}

absl::StatusOr<proto::RewindReply> Workforce::Rewind(const proto::RewindRequest& request) {
  if (!leases_.worker(request.epoch()).trainer()) return BadInput("this worker did not join as a trainer");
  if (trainer_.epoch() != request.epoch()) EndLease(trainer_.epoch());
  if (!request.damaged().empty()) failure_.Update(ForgetDamagedCheckpoint(request));
  RETURN_IF_ERROR(failure_);
  // The new trainer will delete what the last one published.
  inference_.Withdraw();

  proto::RewindReply reply;
  const std::vector<proto::Checkpoint> kept = KeptCheckpoints(services_.run, services_.progress);
  if (!kept.empty()) *reply.mutable_checkpoint() = kept.back();
  const int64_t to_redo = services_.scheduler.position().updates() - reply.checkpoint().updates();
  trainer_.Rewind(request.epoch(), reply.checkpoint().updates(), MonotonicNow());
  services_.display.OnRewind(to_redo);
  if (to_redo > 0) services_.ledger.Append(RewindMoment(request.epoch(), reply.checkpoint().updates(), to_redo));
  *reply.mutable_kept() = SaveCheckpoints();
  reply.set_write_weights(to_redo == 0 && WantsWrittenWeights());
  return reply;
}

void Workforce::LeaseBatch(uint64_t epoch, TrainerDesk::OnBatch on_batch) {
  trainer_.Lease(epoch, std::move(on_batch));
}

absl::StatusOr<proto::Acknowledged> Workforce::CommitStep(const proto::CommitStepRequest& request) {
  ASSIGN_OR_RETURN(std::optional<proto::Update> update, trainer_.Commit(request, MonotonicNow()));
  if (update) services_.on_update(*std::move(update));
  return proto::Acknowledged();
}

absl::StatusOr<proto::WeightVersion> Workforce::PublishWeights(const proto::PublishWeightsRequest& request) {
  RETURN_IF_ERROR(trainer_.CheckHolds(request.epoch(), request.weights().updates()));
  failure_.Update(PinModel(request.weights()));
  RETURN_IF_ERROR(failure_);
  return RecordWeights(request.weights());
}

absl::StatusOr<proto::KeptCheckpoints> Workforce::ReportCheckpoint(const proto::ReportCheckpointRequest& request) {
  RETURN_IF_ERROR(trainer_.CheckHolds(request.epoch(), request.checkpoint().updates()));
  KeepCheckpoint(request.checkpoint(), services_.run.job(), services_.progress);
  services_.ledger.Append(CheckpointMoment(request.epoch(), request.checkpoint().updates()));
  return SaveCheckpoints();
}

}  // namespace baton
