#include "trainer/lead_trainer.h"

#include <memory>
#include <string>

#include "base/status.h"
#include "model/ranks/messages.h"

namespace baton {
namespace {

// A request about files is one of these, and then a folder.
enum class FileRequest : char { kChecksum = 'c', kSaveWeights = 'w', kSaveCheckpoint = 's', kLoadCheckpoint = 'l' };

void AnnounceRequest(const Model& model, FileRequest request, const std::filesystem::path& folder = {}) {
  if (model.ranks() != nullptr) Announce(*model.ranks()->files, static_cast<char>(request) + folder.string());
}

absl::Status FollowFileRequest(const Model& model, Trainer& trainer) {
  const std::string request = Announce(*model.ranks()->files);
  const std::filesystem::path folder = request.substr(1);
  // Rank 0 gets every error of these calls, and decides what follows.
  switch (static_cast<FileRequest>(request.front())) {
    case FileRequest::kChecksum:
      model.Checksum();
      break;
    case FileRequest::kSaveWeights:
      trainer.SaveWeights(folder).IgnoreError();
      break;
    case FileRequest::kSaveCheckpoint:
      trainer.SaveCheckpoint(folder).IgnoreError();
      break;
    case FileRequest::kLoadCheckpoint:
      trainer.LoadCheckpoint(folder).IgnoreError();
      break;
  }
  return absl::OkStatus();
}

absl::Status FollowStep(const Model& model, Trainer& trainer) {
  Collectives& host = *model.ranks()->host;
  proto::Batch batch;
  if (!batch.ParseFromString(Announce(host))) return absl::InternalError("cannot parse the batch from rank 0");
  ASSIGN_OR_RETURN(Trainer::PreparedStep step,
                   WithContext(trainer.Prepare(batch), absl::StrCat("update ", batch.update())));
  Announce(host);  // After a preemption notice it never comes, and the weights stay as they are being saved.
  return Agree(&host, trainer.Apply(std::move(step)).status());
}

}  // namespace

absl::StatusOr<Trainer::PreparedStep> LeadTrainer::Prepare(const proto::Batch& batch) {
  if (model_.ranks() != nullptr) Announce(*model_.ranks()->host, batch.SerializeAsString());
  return trainer_.Prepare(batch);
}

absl::StatusOr<Metrics> LeadTrainer::Apply(Trainer::PreparedStep step) {
  if (model_.ranks() == nullptr) return trainer_.Apply(std::move(step));
  Announce(*model_.ranks()->host);
  absl::StatusOr<Metrics> metrics = trainer_.Apply(std::move(step));
  // No rank may be asked to save before it has applied the step.
  RETURN_IF_ERROR(Agree(model_.ranks()->host, metrics.status()));
  return metrics;
}

uint64_t LeadTrainer::Checksum() {
  const absl::MutexLockMaybe lock(files_mutex());
  AnnounceRequest(model_, FileRequest::kChecksum);
  return model_.Checksum();
}

absl::Status LeadTrainer::SaveWeights(const std::filesystem::path& folder) {
  const absl::MutexLockMaybe lock(files_mutex());
  AnnounceRequest(model_, FileRequest::kSaveWeights, folder);
  return trainer_.SaveWeights(folder);
}

absl::Status LeadTrainer::SaveCheckpoint(const std::filesystem::path& folder) {
  const absl::MutexLockMaybe lock(files_mutex());
  AnnounceRequest(model_, FileRequest::kSaveCheckpoint, folder);
  return trainer_.SaveCheckpoint(folder);
}

absl::Status LeadTrainer::LoadCheckpoint(const std::filesystem::path& folder) {
  const absl::MutexLockMaybe lock(files_mutex());
  AnnounceRequest(model_, FileRequest::kLoadCheckpoint, folder);
  return trainer_.LoadCheckpoint(folder);
}

absl::Status FollowLeadTrainer(Model& model, const proto::WorkerSpec& spec) {
  ASSIGN_OR_RETURN(Trainer created, Trainer::Create(model, spec));
  const auto trainer = std::make_shared<Trainer>(std::move(created));
  return RepeatUntilFailure({[&model, trainer] { return FollowStep(model, *trainer); },
                             [&model, trainer] { return FollowFileRequest(model, *trainer); }});
}

}  // namespace baton
