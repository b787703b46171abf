#include "trainer/trainer_role.h"

#include <utility>

#include "base/clock.h"
#include "base/fault_point.h"
#include "base/rpc.h"
#include "base/status.h"
#include "base/text.h"
#include "trainer/lead_trainer.h"
#include "trainer/manifest.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Stub = proto::Coordinator::Stub;

std::set<std::string> AllBut(std::set<std::string> names, const proto::KeptCheckpoints& kept) {
  for (const std::string& name : kept.names()) names.erase(name);
  return names;
}

}  // namespace

TrainerRole::TrainerRole(Stub& coordinator, proto::Lease lease, Model& model, TrainerRoleOptions options)
    : coordinator_(coordinator),
      lease_(std::move(lease)),
      model_(model),
      options_(std::move(options)),
      folder_(fs::absolute(lease_.spec().trainer().checkpoint_folder())),
      checkpoints_(folder_, "update", lease_.epoch()),
      weights_(folder_, "weights", lease_.epoch()) {}

TrainerRole::~TrainerRole() = default;

template <typename Request, typename Reply>
absl::StatusOr<Reply> TrainerRole::Call(Method<Request, Reply> method, Request request) {
  request.set_epoch(lease_.epoch());
  grpc::ClientContext context;
  Reply reply;
  RETURN_IF_ERROR(FromGrpc((coordinator_.*method)(&context, request, &reply)));
  return reply;
}

absl::Status TrainerRole::Run() {
  RETURN_IF_ERROR(options_.device_turn([this] { return Rewind(); }));
  while (true) {
    ASSIGN_OR_RETURN(const proto::LeaseBatchReply leased, Call(&Stub::LeaseBatch, proto::LeaseRef()));
    if (!leased.has_batch()) break;
    RETURN_IF_ERROR(options_.device_turn([&] { return Step(leased); }));
    if (!leased.checkpoint()) continue;
    // Only reads the weights, so sampling goes on meanwhile.
    const absl::MutexLock lock(mutex_);
    RETURN_IF_ERROR(CheckNotStopped());
    RETURN_IF_ERROR(Checkpoint());
  }
  DeletePublishedWeights();
  return absl::OkStatus();
}

absl::Status TrainerRole::StopAndSave(absl::Time deadline) {
  stopped_ = true;
  const absl::MutexLock lock(mutex_);
  return MonotonicNow() + last_checkpoint_time_ < deadline ? Checkpoint() : absl::OkStatus();
}

void TrainerRole::DeletePublishedWeights() {
  const absl::MutexLock lock(published_mutex_);
  weights_.Delete(std::exchange(published_, {}));
}

absl::StatusOr<proto::WeightVersion> TrainerRole::Rewind() {
  const std::set<std::string> found = checkpoints_.List();
  ASSIGN_OR_RETURN(const proto::RewindReply reply, LoadLastUndamagedCheckpoint());
  checkpoints_.Delete(AllBut(found, reply.kept()));
  return Publish(reply.checkpoint().updates(), reply.write_weights());
}

absl::StatusOr<proto::RewindReply> TrainerRole::LoadLastUndamagedCheckpoint() {
  ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(model_, lease_.spec()));
  trainer_ = std::make_unique<LeadTrainer>(model_, std::move(trainer));
  for (proto::RewindRequest request;;) {
    ASSIGN_OR_RETURN(proto::RewindReply reply, Call(&Stub::Rewind, request));
    if (!reply.has_checkpoint()) return reply;
    const std::string& name = reply.checkpoint().name();
    absl::Status loaded = trainer_->LoadCheckpoint(folder_ / name);
    if (loaded.ok()) return reply;
    if (!absl::IsDataLoss(loaded) || name == request.damaged()) return loaded;
    request.set_damaged(name);
    request.set_damage(ToValidUtf8(loaded.message()));  // It may quote the damaged bytes.
  }
}

absl::StatusOr<proto::WeightVersion> TrainerRole::Step(const proto::LeaseBatchReply& leased) {
  const int64_t update = leased.batch().update();
  RETURN_IF_ERROR(WithContext(ComputeAndCommit(leased.batch()), absl::StrCat("update ", update)));
  RETURN_IF_ERROR(CheckNotStopped());
  return Publish(update, leased.write_weights());
}

absl::Status TrainerRole::ComputeAndCommit(const proto::Batch& batch) {
  ASSIGN_OR_RETURN(Trainer::PreparedStep step, trainer_->Prepare(batch));
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckNotStopped());
  unsaved_update_.reset();
  ASSIGN_OR_RETURN(const Metrics metrics, trainer_->Apply(std::move(step)));
  FaultPoint("trainer-step-computed");
  proto::CommitStepRequest request;
  request.set_update(batch.update());
  request.mutable_metrics()->insert(metrics.begin(), metrics.end());
  RETURN_IF_ERROR(Call(&Stub::CommitStep, request).status());
  FaultPoint("trainer-step-committed");
  unsaved_update_ = batch.update();
  return absl::OkStatus();
}

absl::StatusOr<proto::WeightVersion> TrainerRole::Publish(int64_t updates, bool write_weights) {
  proto::PublishWeightsRequest request;
  request.mutable_weights()->set_updates(updates);
  request.mutable_weights()->set_checksum(trainer_->Checksum());
  std::set<std::string> older = weights_.List();
  std::string name;
  if (write_weights || !options_.shares_model) {
    const auto save = [this](const fs::path& to) {
      RETURN_IF_ERROR(trainer_->SaveWeights(to));
      // Other programs' engines cannot compute the checksum, so their adapters check the files.
      return lease_.spec().has_server() ? WriteManifest(to) : absl::OkStatus();
    };
    ASSIGN_OR_RETURN(
        name, WithContext(weights_.Add(updates, save), absl::StrCat("cannot publish the weights of update ", updates)));
    FaultPoint("trainer-weights-written");
    request.mutable_weights()->set_location((folder_ / name).string());
  }
  absl::StatusOr<proto::WeightVersion> version = Call(&Stub::PublishWeights, request);
  if (absl::IsFailedPrecondition(version.status())) weights_.Delete({name});
  RETURN_IF_ERROR(version.status());
  FaultPoint("trainer-weights-published");

  const absl::MutexLock lock(published_mutex_);
  older.erase(last_published_);  // A worker may still be reading it.
  published_ = {std::exchange(last_published_, name), name};
  weights_.Delete(older);
  return version;
}

absl::Status TrainerRole::Checkpoint() {
  if (!unsaved_update_) return absl::OkStatus();
  const int64_t updates = *std::exchange(unsaved_update_, std::nullopt);
  const absl::Time start = MonotonicNow();
  const std::set<std::string> older = checkpoints_.List();
  const auto save = [this](const fs::path& to) {
    RETURN_IF_ERROR(trainer_->SaveCheckpoint(to));
    FaultPoint("trainer-checkpoint-partial");
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const std::string name, WithContext(checkpoints_.Add(updates, save),
                                                       absl::StrCat("cannot write a checkpoint of update ", updates)));
  FaultPoint("trainer-checkpoint-written");

  proto::ReportCheckpointRequest request;
  request.mutable_checkpoint()->set_updates(updates);
  request.mutable_checkpoint()->set_name(name);
  const absl::StatusOr<proto::KeptCheckpoints> kept = Call(&Stub::ReportCheckpoint, request);
  // After any error but a refusal, the ledger may point at the folder.
  if (absl::IsFailedPrecondition(kept.status())) checkpoints_.Delete({name});
  RETURN_IF_ERROR(kept.status());
  FaultPoint("trainer-checkpoint-reported");
  last_checkpoint_time_ = MonotonicNow() - start;
  checkpoints_.Delete(AllBut(older, *kept));
  return absl::OkStatus();
}

absl::Status TrainerRole::CheckNotStopped() const {
  return stopped_ ? absl::CancelledError("the trainer was preempted") : absl::OkStatus();
}

}  // namespace baton
