// What training changed, as a folder: the whole model in Hugging Face layout, or its adapters in PEFT's.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/status.h"
#include "model/model.h"

namespace baton {

// Writes the adapters if `model` has any, naming their base, and else all weights; the tokenizer comes with either.
// Like Model::Save, it syncs but is not atomic. All ranks of a divided model call it together; it uses Ranks::files,
// and returns only this rank's error.
absl::Status SaveTrainedWeights(const Model& model, const std::string& base_name, const std::filesystem::path& folder);

// Reads a folder of either kind into `model`, attaching adapters first if the folder has them and the model does not.
// After a BadInput the weights may be a mixture.
absl::Status LoadTrainedWeights(const std::filesystem::path& folder, Model& model);

}  // namespace baton
