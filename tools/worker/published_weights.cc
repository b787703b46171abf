#include "tools/worker/published_weights.h"

#include <xxhash.h>

#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "model/trained_weights.h"
#include "trainer/manifest.h"

namespace baton {
namespace {

absl::Status CheckFiles(const fs::path& folder, uint64_t checksum) {
  ASSIGN_OR_RETURN(const std::string manifest, ReadFile(folder / kManifestFile));
  if (XXH3_64bits(manifest.data(), manifest.size()) != checksum) {
    return absl::DataLossError((folder / kManifestFile).string() + " does not match its checksum");
  }
  return VerifyManifest(folder);
}

// These of PEFT's options leave the tensors as they are but change their scale, so ignoring them would go unnoticed.
absl::Status CheckAdapterScale(const fs::path& folder) {
  const Json config = ReadJsonFile(folder / "adapter_config.json").value_or(Json::object());
  for (const char* option : {"use_rslora", "alpha_pattern"}) {
    if (config.contains(option) && config[option] != false && !config[option].empty()) {
      return BadInput("adapter_config.json: ", option, " is not supported; publish merged weights instead");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadPublishedWeights(const proto::WeightVersion& weights, Model& model) {
  absl::Status loaded = LoadTrainedWeights(weights.location(), model);
  if (!weights.checksum_of_files()) return loaded;
  loaded.Update(CheckAdapterScale(weights.location()));
  // Afterwards, so that it also finds a change that came while they were read.
  const absl::Status intact = CheckFiles(weights.location(), weights.checksum());
  return intact.ok() ? WithContext(loaded, "the trainer's weights do not fit") : absl::DataLossError(intact.message());
}

}  // namespace baton
