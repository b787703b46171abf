#include "inference/inference_role.h"

#include <utility>

#include "base/status.h"
#include "base/text.h"
#include "model/model.h"

namespace baton {

void InferenceRole::Apply(const proto::InferenceCommand& command) {
  // A shared model has only the trainer's latest version. The command for that one is still to come.
  if (command.has_load() && (loader_ || (published_ && published_->version() == command.load().version()))) {
    to_load_ = command.load();
  }
  for (const uint64_t id : command.cancel()) engine_->Cancel(id);
  for (const proto::GenerateRequest& request : command.generate()) engine_->Add(request);
}

void InferenceRole::WeightsWillChange() {
  serving_ = false;
  published_.reset();
  to_load_.reset();
  engine_->DropCache();
}

absl::StatusOr<proto::InferenceReport> InferenceRole::Step() {
  proto::InferenceReport report;
  if (!to_load_) return serving_ ? engine_->Step() : report;

  serving_ = false;
  const proto::WeightVersion wanted = *std::exchange(to_load_, std::nullopt);
  const absl::StatusOr<proto::WeightVersion> loaded = Load(wanted);
  // The trainer would only publish the same again.
  if (wanted.checksum_of_files() && absl::IsInvalidArgument(loaded.status())) return loaded.status();
  if (!loaded.ok()) {
    report.mutable_load_failed()->set_version(wanted.version());
    report.mutable_load_failed()->set_error(ToValidUtf8(loaded.status().message()));  // It may quote damaged bytes.
    return report;
  }
  *report.mutable_loaded() = *loaded;
  std::optional<uint64_t> checksum = loaded->checksum();
  // The engine computes it if it needs it, which it cannot do for other ranks.
  if (wanted.checksum_of_files()) checksum = checksum_of_ranks_ ? std::optional(ModelChecksum()) : std::nullopt;
  engine_->AdoptWeights(loaded->version(), checksum);
  serving_ = true;
  return report;
}

// Returns `wanted` with the checksum of what the model then holds.
absl::StatusOr<proto::WeightVersion> InferenceRole::Load(proto::WeightVersion wanted) {
  const std::string name = absl::StrCat("weight version ", wanted.version());
  if (loader_ && !wanted.location().empty()) {
    RETURN_IF_ERROR(WithContext(loader_(wanted), "cannot load " + name));
    if (wanted.checksum_of_files()) return wanted;
  }
  const uint64_t checksum = loader_ ? ModelChecksum() : published_->checksum();
  const bool first_to_report = wanted.location().empty() && wanted.checksum() == 0;
  if (checksum != wanted.checksum() && !first_to_report) {
    return absl::DataLossError(absl::StrCat(name, " should have the checksum ", absl::Hex(wanted.checksum()),
                                            ", but this worker's weights have ", absl::Hex(checksum)));
  }
  wanted.set_checksum(checksum);
  return wanted;
}

uint64_t InferenceRole::ModelChecksum() const { return checksum_of_ranks_ ? checksum_of_ranks_() : model_.Checksum(); }

}  // namespace baton
