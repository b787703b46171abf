// A model as its config.json describes it: an architecture and the parameters it declares, none of them allocated.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/architecture.h"
#include "model/division.h"
#include "model/facts.h"
#include "model/text/tokenizer.h"
#include "model/weights.h"

namespace baton {

inline constexpr const char* kConfigFile = "config.json";

// See LoraOptions::targets.
bool IsLoraTarget(const Linear& linear, const std::string& target);

// Every error is BadInput, except those of writing.
class Blueprint {
 public:
  // Also reads the end-of-sequence ids of a generation_config.json beside `config_file`.
  static absl::StatusOr<std::unique_ptr<Blueprint>> Read(const std::filesystem::path& config_file,
                                                         bool exact_kv = false);

  // Call it at most once. The checks of memory then count only what this rank holds.
  absl::Status Divide(const Division& division);

  // Another of the same, with its tokenizer and division but without values or adapters.
  std::unique_ptr<Blueprint> Redeclare() const;

  // Reads the tokenizer.json beside the configuration, checks that it fits, and gives it to the architecture.
  absl::Status LoadTokenizer();

  // Fails if `copies` float32 copies of the parameters exceed what this process may use.
  absl::Status CheckMemory(int copies) const;

  // Fails if the parameters cannot be served from `bytes` of packed weights.
  absl::Status CheckPackedMemory(uint64_t bytes) const;

  // Fails if one of `targets` names no linear layer that can take an adapter.
  absl::Status CheckLoraTargets(const std::vector<std::string>& targets) const;

  // Copies the tokenizer, chat template and generation settings.
  absl::Status SaveTokenizer(const std::filesystem::path& folder) const;

  // The same, and writes config.json for float32 weights.
  absl::Status SaveAllButWeights(const std::filesystem::path& folder) const;

  // Those that this rank holds.
  int64_t CountParameters() const;

  const ModelFacts& facts() const { return facts_; }
  const Architecture& architecture() const { return *architecture_; }
  const Division& division() const { return division_; }
  const Weights& weights() const { return weights_; }
  Weights& weights() { return weights_; }

 private:
  Blueprint(std::filesystem::path folder, std::string config, bool exact_kv);

  absl::Status Declare();
  absl::Status CheckBytes(uint64_t bytes, std::string_view form) const;

  std::filesystem::path folder_;
  std::string config_;  // JSON.
  bool exact_kv_;
  std::optional<Tokenizer> tokenizer_;
  Division division_;
  ModelFacts facts_;
  Weights weights_;
  std::unique_ptr<Architecture> architecture_;
};

}  // namespace baton
