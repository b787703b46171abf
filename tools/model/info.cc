#include "tools/model/info.h"

#include <cmath>
#include <memory>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/memory.h"
#include "base/status.h"
#include "model/text/hub.h"

namespace baton {
namespace {

absl::StatusOr<fs::path> FindConfig(const std::string& model) {
  if (std::error_code error; fs::exists(model, error) && !fs::is_directory(model, error)) return fs::absolute(model);
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(model, ModelFiles::kConfig));
  return folder / kConfigFile;
}

// "361.5K", "551.9B"
std::string CountText(double count) {
  for (const auto& [unit, suffix] : {std::pair(1e12, "T"), {1e9, "B"}, {1e6, "M"}, {1e3, "K"}}) {
    if (count >= unit) return absl::StrFormat("%.1f%s", count / unit, suffix);
  }
  return absl::StrCat(count);
}

}  // namespace

Json DescribeModel(const Blueprint& blueprint) {
  const ModelFacts& facts = blueprint.facts();
  double token_bytes = 0, float32_token_bytes = 0;
  int64_t window_bytes = 0;
  for (const StreamSpec& stream : facts.streams) {
    if (stream.draft) continue;
    window_bytes += int64_t{stream.window} * stream.native_bytes;
    if (stream.window > 0) continue;
    token_bytes += static_cast<double>(stream.native_bytes) / stream.tokens_per_entry;
    float32_token_bytes += static_cast<double>(stream.width * sizeof(float)) / stream.tokens_per_entry;
  }
  const auto whole_if_possible = [](double value) {
    return value == std::round(value) ? Json(static_cast<int64_t>(value)) : Json(value);
  };
  Json info = {{"architecture", facts.architecture},
               {"parameters", blueprint.CountParameters() - facts.engram_parameters - facts.side_parameters},
               {"engram_parameters", facts.engram_parameters},
               {"side_parameters", facts.side_parameters},
               {"float32_weight_bytes", blueprint.CountParameters() * sizeof(float)},
               {"layers", facts.layers},
               {"hidden_size", facts.hidden_size},
               {"vocab_size", facts.vocab_size},
               {"max_positions", facts.max_positions},
               {"moe_layers", facts.moe_layers},
               {"experts", facts.experts},
               {"experts_per_token", facts.experts_per_token},
               {"eos_ids", facts.eos_ids},
               {"kv_bytes_per_token", whole_if_possible(token_bytes)},
               {"float32_kv_bytes_per_token", whole_if_possible(float32_token_bytes)},
               {"window_bytes_per_sequence", window_bytes}};
  if (facts.active_decode_parameters > 0) {
    info["active_prefill_parameters"] = facts.active_prefill_parameters;
    info["active_decode_parameters"] = facts.active_decode_parameters;
  }
  return info;
}

absl::Status PrintModelInfo(const std::string& model, bool json) {
  ASSIGN_OR_RETURN(const fs::path config_file, FindConfig(model));
  ASSIGN_OR_RETURN(const std::unique_ptr<Blueprint> blueprint, Blueprint::Read(config_file));
  const Json info = DescribeModel(*blueprint);
  if (json) {
    absl::PrintF("%s\n", DumpJson(info));
    return absl::OkStatus();
  }
  for (const auto& [key, value] : info.items()) {
    std::string text = value.is_string() ? value.get<std::string>() : DumpJson(value);
    if (key.ends_with("parameters") && value > 0) absl::StrAppend(&text, " (", CountText(value), ")");
    if (key.find("bytes") != std::string::npos && value >= 1024) absl::StrAppend(&text, " (", ByteSizeText(value), ")");
    absl::PrintF("%-28s%s\n", key, text);
  }
  return absl::OkStatus();
}

}  // namespace baton
