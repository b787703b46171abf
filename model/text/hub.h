// Finding a model's files: in a folder, or on the Hugging Face hub by way of its cache.
#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

// Each includes the one before.
enum class ModelFiles {
  kConfig,     // config.json.
  kTokenizer,  // Those of the tokenizer, chat template and generation settings that the model has.
  kWeights,    // model.safetensors, or its index and shards.
};

// Returns the folder of a model. `name_or_path` is a folder, returned as it is, or "owner/name[@revision]", whose
// missing files are first downloaded into the Hugging Face cache, with progress on standard error. The cache alone is
// used when the hub cannot be reached or HF_HUB_OFFLINE is set. Processes and threads may call this side by side.
//   InvalidArgument: no such folder, model or revision, no access to it, no safetensors weights, or not cached while
//     HF_HUB_OFFLINE is set.
//   Unavailable: the hub cannot be reached and the cache lacks the model.
//   DataLoss: a download did not match its size or hash.
absl::StatusOr<std::filesystem::path> ResolveModel(std::string_view name_or_path, ModelFiles files);

}  // namespace baton
