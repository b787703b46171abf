#include "tools/model/commands.h"

#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/status.h"
#include "model/blueprint.h"
#include "model/model.h"
#include "model/packed_batch.h"
#include "model/text/hub.h"
#include "model/weight_files.h"

namespace baton {
namespace {

absl::StatusOr<fs::path> FindConfig(const std::string& model) {
  if (std::error_code error; fs::exists(model, error) && !fs::is_directory(model, error)) return fs::absolute(model);
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(model, ModelFiles::kConfig));
  return folder / kConfigFile;
}

Json Describe(const Blueprint& blueprint) {
  const ModelFacts& facts = blueprint.facts();
  double token_bytes = 0, float32_token_bytes = 0;
  int64_t window_bytes = 0;
  for (const StreamSpec& stream : facts.streams) {
    window_bytes += int64_t{stream.window} * stream.native_bytes;
    if (stream.window > 0) continue;
    token_bytes += static_cast<double>(stream.native_bytes) / stream.tokens_per_entry;
    float32_token_bytes += static_cast<double>(stream.width * sizeof(float)) / stream.tokens_per_entry;
  }
  const auto whole_if_possible = [](double value) {
    return value == std::round(value) ? Json(static_cast<int64_t>(value)) : Json(value);
  };
  return {{"architecture", facts.architecture},
          {"parameters", blueprint.CountParameters() - facts.engram_parameters},
          {"engram_parameters", facts.engram_parameters},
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
}

// "361.5K", "551.9B"
std::string CountText(double count) {
  for (const auto& [unit, suffix] : {std::pair(1e12, "T"), {1e9, "B"}, {1e6, "M"}, {1e3, "K"}}) {
    if (count >= unit) return absl::StrFormat("%.1f%s", count / unit, suffix);
  }
  return absl::StrCat(count);
}

std::vector<float> NextLogprobs(const Model& model, std::span<const int32_t> ids) {
  if (ids.size() < 2) return {};
  const c10::InferenceMode inference;
  const PackedSequence inputs = {.tokens = ids.first(ids.size() - 1)};
  PackedBatch batch(model.facts(), std::span(&inputs, 1));
  constexpr int64_t kRowsOfLogits = 256;
  std::vector<float> logprobs;
  for (const at::Tensor& hidden : model.Forward(batch).hidden.split(kRowsOfLogits)) {
    const at::Tensor all = model.head()(hidden).log_softmax(1);
    for (int64_t row = 0; row < all.size(0); ++row)
      logprobs.push_back(all[row][ids[logprobs.size() + 1]].item<float>());
  }
  return logprobs;
}

}  // namespace

absl::Status PrintModelInfo(const std::string& model, bool json) {
  ASSIGN_OR_RETURN(const fs::path config_file, FindConfig(model));
  ASSIGN_OR_RETURN(const std::unique_ptr<Blueprint> blueprint, Blueprint::Read(config_file));
  const Json info = Describe(*blueprint);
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

absl::Status PrintScores(const ScoreCommand& command) {
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(command.model, ModelFiles::kWeights));
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, Model::Load(folder, {.exact_kv = command.exact_kv}));
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids, ParseTokenIds(command.ids, model->facts()));
  const std::vector<float> logprobs = NextLogprobs(*model, ids);
  if (!std::ranges::all_of(logprobs, [](float logprob) { return std::isfinite(logprob); })) {
    return BadInput(folder.string(), ": the model's output is not finite on these tokens");
  }
  if (command.json) {
    absl::PrintF("%s\n", DumpJson({{"logprobs", logprobs}}));
    return absl::OkStatus();
  }
  absl::PrintF("%8s %8s %12s\n", "position", "id", "logprob");
  for (size_t i = 1; i < ids.size(); ++i) absl::PrintF("%8d %8d %12.6f\n", i, ids[i], logprobs[i - 1]);
  absl::PrintF("%-17s %12.6f\n", "sum", std::accumulate(logprobs.begin(), logprobs.end(), 0.0));
  return absl::OkStatus();
}

absl::Status CheckModel(const CheckCommand& command) {
  const fs::path folder = command.folder;
  ASSIGN_OR_RETURN(const std::unique_ptr<Blueprint> blueprint, Blueprint::Read(folder / kConfigFile));
  // Weights, gradients and AdamW's two moments. A reference for LoRA shares the frozen weights.
  RETURN_IF_ERROR(blueprint->CheckMemory(command.train_all_weights ? 4 + (command.reference ? 1 : 0) : 1));
  RETURN_IF_ERROR(blueprint->CheckLoraTargets(command.lora_targets));
  if (!command.random_init) {
    ASSIGN_OR_RETURN(const WeightFiles files, WeightFiles::Open(folder, *blueprint));
    RETURN_IF_ERROR(files.Read());
  }
  RETURN_IF_ERROR(blueprint->LoadTokenizer());
  absl::PrintF("%s\n", DumpJson(Describe(*blueprint)));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int32_t>> ParseTokenIds(std::string_view text, const ModelFacts& facts) {
  std::vector<int32_t> ids;
  for (const std::string_view piece : absl::StrSplit(text, ',')) {
    int32_t id = 0;
    if (!absl::SimpleAtoi(piece, &id) || id < 0 || id >= facts.vocab_size) {
      return BadInput("--ids: item ", ids.size() + 1, ", \"", piece, "\", is not a token id from 0 to ",
                      facts.vocab_size - 1);
    }
    ids.push_back(id);
  }
  if (std::ssize(ids) > facts.max_positions) {
    return BadInput("--ids: ", ids.size(), " tokens exceed the model's ", facts.max_positions, " positions");
  }
  return ids;
}

}  // namespace baton
