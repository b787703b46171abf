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
#include "base/status.h"
#include "model/blueprint.h"
#include "model/model.h"
#include "model/packed_batch.h"
#include "model/text/hub.h"
#include "model/weight_files.h"
#include "tools/model/info.h"

namespace baton {
namespace {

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

absl::Status PrintScores(const ScoreCommand& command) {
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(command.model, ModelFiles::kWeights));
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                   Model::Load(folder, {.exact_kv = command.exact_kv, .packed = command.packed}));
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
  const bool packed = !command.trains && !command.random_init;
  // Weights, gradients and AdamW's two moments. A reference for LoRA shares the frozen weights.
  const int copies = command.train_all_weights ? 4 + (command.reference ? 1 : 0) : 1;
  if (!packed && !command.divided) RETURN_IF_ERROR(blueprint->CheckMemory(copies));
  RETURN_IF_ERROR(blueprint->CheckLoraTargets(command.lora_targets));
  if (!command.random_init) {
    ASSIGN_OR_RETURN(const WeightFiles files, packed && !command.divided ? WeightFiles::OpenToPack(folder, *blueprint)
                                                                         : WeightFiles::Open(folder, *blueprint));
    RETURN_IF_ERROR(files.Read());
  }
  RETURN_IF_ERROR(blueprint->LoadTokenizer());
  absl::PrintF("%s\n", DumpJson(DescribeModel(*blueprint)));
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
