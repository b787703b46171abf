// The commands of `baton-model`. Each prints its result to standard output.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/facts.h"

namespace baton {

struct ScoreCommand {
  std::string model;
  std::string ids;
  bool exact_kv = false;
  bool packed = true;
  bool json = false;
};

// The log-probability of each token but the first, given those before it.
absl::Status PrintScores(const ScoreCommand& command);

struct CheckCommand {
  std::string folder;
  bool random_init = false;
  bool trains = false;
  bool train_all_weights = false;
  bool reference = false;
  bool divided = false;  // Among ranks, each of which checks its own memory.
  std::vector<std::string> lora_targets;
};

// Finds what would stop a job from using the model, without loading it. Prints JSON.
absl::Status CheckModel(const CheckCommand& command);

// "1,2,3". BadInput unless every id is in the model's vocabulary and they fit its positions.
absl::StatusOr<std::vector<int32_t>> ParseTokenIds(std::string_view text, const ModelFacts& facts);

}  // namespace baton
