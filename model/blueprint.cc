#include "model/blueprint.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/log/check.h"
#include "base/files.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/status.h"
#include "model/config_reader.h"
#include "model/llama/llama.h"
#include "model/v41/backbone.h"

namespace baton {
namespace {

constexpr uint64_t kMaxConfigBytes = 1 << 20;
constexpr const char* kGenerationFile = "generation_config.json";
constexpr std::array kCompanionFiles = {
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "merges.txt",     "chat_template.jinja",   "chat_template.json",      kGenerationFile};

absl::StatusOr<Json> ReadConfigFile(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path, kMaxConfigBytes));
  return WithContext(ParseJson(text), path.string());
}

// Ids that the model cannot produce are left out.
void AddEosIds(ConfigReader reader, ModelFacts& facts) {
  for (const int id : reader.Ints("eos_token_id", -1, kMaxVocabulary)) {
    if (id >= 0 && id < facts.vocab_size && std::ranges::count(facts.eos_ids, id) == 0) facts.eos_ids.push_back(id);
  }
}

// Makes a configuration describe what Model::Save writes: float32.
void DescribeSavedWeights(Json& config) {
  config.erase("quantization_config");
  config["dtype"] = "float32";
  if (config.contains("torch_dtype")) config["torch_dtype"] = "float32";
  if (config.contains("text_config") && config["text_config"].is_object()) DescribeSavedWeights(config["text_config"]);
}

}  // namespace

Blueprint::Blueprint(fs::path folder, std::string config, bool exact_kv)
    : folder_(std::move(folder)), config_(std::move(config)), exact_kv_(exact_kv) {}

absl::StatusOr<std::unique_ptr<Blueprint>> Blueprint::Read(const fs::path& config_file, bool exact_kv) {
  ASSIGN_OR_RETURN(const Json config, ReadConfigFile(config_file));
  std::unique_ptr<Blueprint> blueprint(new Blueprint(config_file.parent_path(), DumpJson(config), exact_kv));
  RETURN_IF_ERROR(WithContext(blueprint->Declare(), config_file.string()));

  const fs::path generation_file = blueprint->folder_ / kGenerationFile;
  if (std::error_code error; fs::exists(generation_file, error)) {
    ASSIGN_OR_RETURN(const Json generation, ReadConfigFile(generation_file));
    const ConfigReader reader(generation);
    AddEosIds(reader, blueprint->facts_);
    RETURN_IF_ERROR(WithContext(reader.status(), generation_file.string()));
  }
  return blueprint;
}

absl::Status Blueprint::Declare() {
  ASSIGN_OR_RETURN(const Json json, ParseJson(config_));
  facts_.configuration = config_;
  ConfigReader reader(json);
  const std::string type = facts_.architecture = reader.String("model_type");
  RETURN_IF_ERROR(reader.status());
  if (type == "deepseek_v41" || type == "deepseek_v41_text") {
    ASSIGN_OR_RETURN(v41::Config config, v41::ReadConfig(reader));
    architecture_ = v41::DeclareBackbone(std::move(config), exact_kv_, weights_, facts_);
  } else if (type == "llama" || type == "qwen2" || type == "qwen3" || type == "qwen3_moe") {
    ASSIGN_OR_RETURN(const LlamaConfig config, ReadLlamaConfig(reader, type));
    architecture_ = DeclareLlama(config, weights_, facts_);
  } else {
    return BadInput("unknown architecture \"", type,
                    "\": model_type must be deepseek_v41, llama, qwen2, qwen3 or qwen3_moe");
  }
  AddEosIds(reader, facts_);
  AddEosIds(reader.Section("text_config"), facts_);
  return reader.status();
}

absl::Status Blueprint::Divide(const Division& division) {
  if (division.ranks != nullptr && division.kind == Division::Kind::kServing && facts_.moe_layers == 0) {
    return BadInput("worker.ranks divides a model's experts, and ", folder_.string(),
                    " has none; set worker.count to sample on several devices");
  }
  division_ = division;
  baton::Divide(division_, weights_);
  return absl::OkStatus();
}

std::unique_ptr<Blueprint> Blueprint::Redeclare() const {
  std::unique_ptr<Blueprint> copy(new Blueprint(folder_, config_, exact_kv_));
  CHECK_OK(copy->Declare());
  CHECK_OK(copy->Divide(division_));
  copy->facts_ = facts_;
  copy->tokenizer_ = tokenizer_;
  if (tokenizer_) CHECK_OK(copy->architecture_->UseTokenizer(*tokenizer_));
  return copy;
}

absl::Status Blueprint::LoadTokenizer() {
  const fs::path path = folder_ / "tokenizer.json";
  ASSIGN_OR_RETURN(tokenizer_, Tokenizer::Load(path));
  if (tokenizer_->size() > facts_.vocab_size) {
    return BadInput(path.string(), ": it has ", tokenizer_->size(), " tokens, but the model's vocab_size is ",
                    facts_.vocab_size);
  }
  return WithContext(architecture_->UseTokenizer(*tokenizer_), path.string());
}

absl::Status Blueprint::CheckMemory(int copies) const {
  return CheckBytes(CountParameters() * sizeof(float) * copies,
                    copies > 1 ? absl::StrCat("in float32 (", copies, " copies, for training)") : "in float32");
}

absl::Status Blueprint::CheckPackedMemory(uint64_t bytes) const { return CheckBytes(bytes, "even when packed"); }

absl::Status Blueprint::CheckBytes(uint64_t bytes, std::string_view form) const {
  constexpr uint64_t kProcessBytes = uint64_t{128} << 20;  // LibTorch, before it holds a tensor.
  const uint64_t needed = bytes + kProcessBytes;
  const MemoryLimit limit = FindMemoryLimit();
  if (needed <= limit.bytes) return absl::OkStatus();
  return BadInput(folder_.string(),
                  ": the model is too large for memory: ", division_.ranks != nullptr ? "this rank's " : "its ",
                  CountParameters(), " parameters need at least ", ByteSizeText(needed), " ", form, ", and ",
                  limit.source, " is ", ByteSizeText(limit.bytes));
}

bool IsLoraTarget(const Linear& linear, const std::string& target) {
  return linear.adaptable && (linear.name == target || linear.name.ends_with("." + target));
}

absl::Status Blueprint::CheckLoraTargets(const std::vector<std::string>& targets) const {
  for (const std::string& target : targets) {
    if (std::ranges::any_of(weights_.linears(), [&](const Linear& linear) { return IsLoraTarget(linear, target); }))
      continue;
    const Linear& example = *std::ranges::find_if(weights_.linears(), &Linear::adaptable);
    return BadInput("the LoRA target \"", target, "\" names no linear layer that can take an adapter; one that can is ",
                    example.name);
  }
  return absl::OkStatus();
}

absl::Status Blueprint::SaveTokenizer(const fs::path& folder) const {
  std::error_code error;
  if (!fs::is_directory(folder_, error)) {
    return absl::NotFoundError(absl::StrCat("cannot copy the tokenizer: ", folder_.string(), " is gone"));
  }
  for (const char* name : kCompanionFiles) {
    if (!fs::exists(folder_ / name, error)) continue;
    ASSIGN_OR_RETURN(const std::string content, ReadFile(folder_ / name));
    RETURN_IF_ERROR(WriteFileAtomically(folder / name, content));
  }
  return absl::OkStatus();
}

absl::Status Blueprint::SaveAllButWeights(const fs::path& folder) const {
  RETURN_IF_ERROR(SaveTokenizer(folder));
  ASSIGN_OR_RETURN(Json config, ParseJson(config_));
  DescribeSavedWeights(config);
  return WriteFileAtomically(folder / kConfigFile, DumpJson(config, 2) + "\n");
}

int64_t Blueprint::CountParameters() const {
  int64_t count = 0;
  for (const Parameter& parameter : weights_.parameters()) count += parameter.placement.held ? parameter.size() : 0;
  return count;
}

}  // namespace baton
