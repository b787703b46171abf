// `baton model generate`
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace baton {

struct GenerateCommand {
  std::string model;
  std::optional<std::string> ids;  // Exactly one of these two.
  std::optional<std::string> prompt;
  int max_tokens = 64;
  float temperature = 1;
  float top_p = 1;
  uint64_t seed = 0;
  bool ignore_eos = false;
  bool exact_kv = false;
  bool bounded_replay = false;
  int draft_tokens = 0;
  bool packed = true;
  bool json = false;
};

// Samples through the serving engine, and prints the new tokens to standard output.
absl::Status PrintGeneration(const GenerateCommand& command);

}  // namespace baton
