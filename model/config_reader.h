// Typed, bounded access to the fields of a config.json.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "nlohmann/json_fwd.hpp"

namespace baton {

// Limits on a configuration. They keep every size and every sum of sizes within 64 bits.
inline constexpr int kMaxVocabulary = 1 << 24;
inline constexpr int kMaxWidth = 1 << 18;
inline constexpr int kMaxHeads = 1 << 10;
inline constexpr int kMaxHeadWidth = 1 << 12;
inline constexpr int kMaxLayers = 1 << 10;
inline constexpr int kMaxExpertsInAll = 1 << 17;
inline constexpr int kMaxPositions = 1 << 30;

// Keeps the first error and goes on with values that are in range, so that a parser checks `status()` once at its end.
// A null field counts as absent, and a field without a fallback is required. The JSON must outlive the reader.
class ConfigReader {
 public:
  explicit ConfigReader(const nlohmann::ordered_json& object);

  // A nested object, or an empty one. Its errors are this reader's too.
  ConfigReader Section(std::string_view key);

  bool Has(std::string_view key) const { return Find(key) != nullptr; }
  std::vector<std::string> Keys() const;

  int Int(std::string_view key, int least, int most, std::optional<int> fallback = {});
  double Number(std::string_view key, double least, std::optional<double> fallback = {});
  bool Bool(std::string_view key, bool fallback);
  std::string String(std::string_view key, std::optional<std::string_view> fallback = {});

  // Empty if absent. A lone integer is a list of one.
  std::vector<int> Ints(std::string_view key, int least, int most);
  std::vector<std::string> Strings(std::string_view key);

  // Refuses a feature that we do not implement: the field must be absent or equal to `json`, a JSON text.
  void Only(std::string_view key, std::string_view json);

  // Records "KEY PROBLEM" unless `holds`.
  void Require(bool holds, std::string_view key, std::string_view problem);

  const absl::Status& status() const { return *status_; }

 private:
  const nlohmann::ordered_json* Find(std::string_view key) const;
  void Reject(std::string_view key, std::string_view expected);

  const nlohmann::ordered_json* object_;
  std::string prefix_;
  std::shared_ptr<absl::Status> status_ = std::make_shared<absl::Status>();
};

}  // namespace baton
