#include "tools/model/generate.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "inference/engine.h"
#include "inference/threads.h"
#include "model/model.h"
#include "model/text/hub.h"
#include "model/text/tokenizer.h"
#include "tools/model/commands.h"

namespace baton {
namespace {

absl::Status CheckOptions(const GenerateCommand& command) {
  if (command.ids.has_value() == command.prompt.has_value()) return BadInput("give either --ids or --prompt");
  if (command.prompt && ValidUtf8Prefix(*command.prompt) < command.prompt->size()) {
    return BadInput("--prompt is not UTF-8 at byte ", ValidUtf8Prefix(*command.prompt) + 1);
  }
  if (command.max_tokens < 0) return BadInput("--max-tokens cannot be negative");
  // The engine takes a top-p of 0 to mean off, which is the opposite of what a user would expect.
  if (command.top_p == 0) return BadInput("--top-p must be above 0; use --temperature 0 for the most probable token");
  return CheckSamplingRule({.temperature = command.temperature, .top_p = command.top_p});
}

absl::StatusOr<proto::GenerateChunk> Generate(const Model& model, const std::vector<int32_t>& prompt,
                                              const GenerateCommand& command) {
  proto::GenerateRequest request;
  request.mutable_tokens()->Add(prompt.begin(), prompt.end());
  request.mutable_sampling()->set_temperature(command.temperature);
  request.mutable_sampling()->set_top_p(command.top_p);
  request.set_seed(command.seed);
  request.set_max_new_tokens(command.max_tokens);
  const std::vector<int32_t>& eos_ids = model.facts().eos_ids;
  if (!command.ignore_eos) request.mutable_stop_tokens()->Add(eos_ids.begin(), eos_ids.end());

  proto::EngineSpec spec;
  spec.set_max_sequences(1);
  spec.set_bounded_replay(command.bounded_replay);
  spec.set_draft_tokens(command.draft_tokens);
  spec.set_max_context(std::min(std::ssize(prompt) + command.max_tokens, model.facts().max_positions));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, Engine::Create(model, spec));
  UseThreads(ServingThreads(model, AvailableThreads()));
  ASSIGN_OR_RETURN(const std::vector<proto::GenerateChunk> results, GenerateAll(*engine, {&request, 1}));
  if (results[0].finish() == proto::GenerateChunk::FAILED) return BadInput(command.model, ": ", results[0].error());
  return results[0];
}

void Print(const proto::GenerateChunk& result, const std::optional<Tokenizer>& tokenizer, bool json) {
  const proto::SampledTokens& sampled = result.sampled();
  const std::vector<int32_t> ids(sampled.tokens().begin(), sampled.tokens().end());
  const std::string text = tokenizer ? ToValidUtf8(tokenizer->Decode(ids)) : absl::StrJoin(ids, ",");
  if (!json) {
    absl::PrintF("%s\n", EscapeForTerminal(text));
    return;
  }
  Json output = {{"ids", ids},
                 {"logprobs", std::vector<float>(sampled.logprobs().begin(), sampled.logprobs().end())},
                 {"finish", result.finish() == proto::GenerateChunk::STOP_TOKEN ? "stop" : "length"}};
  if (tokenizer) output["text"] = text;
  absl::PrintF("%s\n", DumpJson(output));
}

}  // namespace

absl::Status PrintGeneration(const GenerateCommand& command) {
  RETURN_IF_ERROR(CheckOptions(command));
  ASSIGN_OR_RETURN(const fs::path folder, ResolveModel(command.model, ModelFiles::kWeights));
  std::optional<Tokenizer> tokenizer;
  if (command.prompt) {
    ASSIGN_OR_RETURN(tokenizer, Tokenizer::Load(folder));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                   Model::Load(folder, {.exact_kv = command.exact_kv, .packed = command.packed}));
  ASSIGN_OR_RETURN(const std::vector<int32_t> prompt, tokenizer ? tokenizer->EncodeWithSpecialTokens(*command.prompt)
                                                                : ParseTokenIds(*command.ids, model->facts()));
  ASSIGN_OR_RETURN(const proto::GenerateChunk result, Generate(*model, prompt, command));
  Print(result, tokenizer, command.json);
  return absl::OkStatus();
}

}  // namespace baton
