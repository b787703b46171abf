#include "inference/inference_role.h"

#include <utility>

#include "base/status.h"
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
  ASSIGN_OR_RETURN(*report.mutable_loaded(), Load(*std::exchange(to_load_, std::nullopt)));
  engine_->AdoptWeights(report.loaded().version());
  serving_ = true;
  return report;
}

// Returns `wanted` with the checksum of what the model then holds.
absl::StatusOr<proto::WeightVersion> InferenceRole::Load(proto::WeightVersion wanted) {
  const std::string name = absl::StrCat("weight version ", wanted.version());
  if (loader_ && !wanted.location().empty()) {
    const absl::Status read = loader_(wanted.location());
    // The folder is our own, so a fault in it is not the user's bad input.
    if (!read.ok()) return absl::DataLossError(absl::StrCat("cannot load ", name, ": ", read.message()));
  }
  const uint64_t checksum = loader_ ? model_.Checksum() : published_->checksum();
  const bool first_to_report = wanted.location().empty() && wanted.checksum() == 0;
  if (checksum != wanted.checksum() && !first_to_report) {
    return absl::DataLossError(absl::StrCat(name, " should have the checksum ", absl::Hex(wanted.checksum()),
                                            ", but this worker's weights have ", absl::Hex(checksum)));
  }
  wanted.set_checksum(checksum);
  return wanted;
}

}  // namespace baton
