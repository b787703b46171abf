#include "trainer/trainer_role.h"

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "base/rpc.h"
#include "base/status.h"
#include "trainer/folder_series.h"
#include "trainer/trainer.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Stub = proto::Coordinator::Stub;

class TrainerRole {
 public:
  TrainerRole(Stub& coordinator, const proto::Lease& lease, Model& model, const TrainerRoleOptions& options)
      : coordinator_(coordinator),
        lease_(lease),
        model_(model),
        options_(options),
        folder_(fs::absolute(lease.spec().trainer().checkpoint_folder())),
        checkpoints_(folder_, "update", lease.epoch()),
        published_(folder_, "weights", lease.epoch()) {}

  absl::Status Run() {
    RETURN_IF_ERROR(options_.device_turn([this] { return Rewind(); }));
    while (true) {
      ASSIGN_OR_RETURN(const proto::LeaseBatchReply reply, Call(&Stub::LeaseBatch, proto::LeaseRef()));
      if (!reply.has_batch()) return absl::OkStatus();
      RETURN_IF_ERROR(options_.device_turn([&] { return Step(reply.batch()); }));
      // Only reads the weights, so sampling goes on meanwhile.
      if (reply.batch().checkpoint()) RETURN_IF_ERROR(Checkpoint(reply.batch().update()));
    }
  }

 private:
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                             Request request) {
    request.set_epoch(lease_.epoch());
    grpc::ClientContext context;
    Reply reply;
    RETURN_IF_ERROR(FromGrpc((coordinator_.*method)(&context, request, &reply)));
    return reply;
  }

  absl::StatusOr<proto::WeightVersion> Rewind() {
    ASSIGN_OR_RETURN(const proto::RewindReply reply, Call(&Stub::Rewind, proto::LeaseRef()));
    ASSIGN_OR_RETURN(Trainer trainer, Trainer::Create(model_, lease_.spec()));
    trainer_.emplace(std::move(trainer));
    const proto::Checkpoint& checkpoint = reply.checkpoint();
    if (reply.has_checkpoint()) RETURN_IF_ERROR(trainer_->LoadCheckpoint(folder_ / checkpoint.name()));
    RETURN_IF_ERROR(checkpoints_.KeepOnly({checkpoint.name()}));
    return Publish(checkpoint.updates());
  }

  absl::StatusOr<proto::WeightVersion> Step(const proto::Batch& batch) {
    ASSIGN_OR_RETURN(const Metrics metrics,
                     WithContext(trainer_->Step(batch), absl::StrCat("update ", batch.update())));
    proto::CommitStepRequest request;
    request.set_update(batch.update());
    request.mutable_metrics()->insert(metrics.begin(), metrics.end());
    RETURN_IF_ERROR(Call(&Stub::CommitStep, request).status());
    return Publish(batch.update());
  }

  absl::StatusOr<proto::WeightVersion> Publish(int64_t updates) {
    proto::PublishWeightsRequest request;
    request.mutable_weights()->set_updates(updates);
    request.mutable_weights()->set_checksum(model_.Checksum());
    std::string name;
    if (!options_.shares_model) {
      ASSIGN_OR_RETURN(name, published_.Add(updates, [this](const fs::path& to) { return trainer_->SaveWeights(to); }));
      request.mutable_weights()->set_location((folder_ / name).string());
    }
    ASSIGN_OR_RETURN(proto::WeightVersion version, Call(&Stub::PublishWeights, request));
    // A worker may still be reading the version before.
    RETURN_IF_ERROR(published_.KeepOnly({name, std::exchange(last_published_, name)}));
    return version;
  }

  absl::Status Checkpoint(int64_t updates) {
    ASSIGN_OR_RETURN(const std::string name,
                     checkpoints_.Add(updates, [this](const fs::path& to) { return trainer_->SaveCheckpoint(to); }));
    proto::ReportCheckpointRequest request;
    request.mutable_checkpoint()->set_updates(updates);
    request.mutable_checkpoint()->set_name(name);
    RETURN_IF_ERROR(Call(&Stub::ReportCheckpoint, request).status());
    return checkpoints_.KeepOnly({name});
  }

  Stub& coordinator_;
  const proto::Lease& lease_;
  Model& model_;
  const TrainerRoleOptions& options_;
  const fs::path folder_;
  const FolderSeries checkpoints_;
  const FolderSeries published_;
  std::optional<Trainer> trainer_;
  std::string last_published_;
};

}  // namespace

absl::Status RunTrainerRole(Stub& coordinator, const proto::Lease& lease, Model& model,
                            const TrainerRoleOptions& options) {
  return TrainerRole(coordinator, lease, model, options).Run();
}

}  // namespace baton
