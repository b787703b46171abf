#include "model/trained_weights.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/files.h"
#include "base/json.h"
#include "base/status.h"
#include "model/safetensors.h"

namespace baton {
namespace {

constexpr char kAdapterConfig[] = "adapter_config.json";
constexpr char kAdapterWeights[] = "adapter_model.safetensors";
constexpr char kAdapterPrefix[] = "base_model.model.";

bool HasAdapters(const Model& model) { return model.weights().parameters().back().adapter; }

std::vector<NamedTensor> HeldAdapters(const Model& model) {
  std::vector<NamedTensor> tensors;
  for (const Parameter& parameter : model.weights().parameters()) {
    if (parameter.adapter && parameter.placement.held)
      tensors.push_back({kAdapterPrefix + parameter.name, parameter.value});
  }
  return tensors;
}

// PEFT reads no shards, so all adapters go to rank 0, which gets the only result.
std::vector<NamedTensor> CollectAdapters(const Model& model, const Ranks& ranks) {
  std::vector<NamedTensor> tensors;
  for (const Parameter& parameter : model.weights().parameters()) {
    if (!parameter.adapter) continue;
    const Placement& placement = parameter.placement;
    const at::Tensor host = placement.held ? parameter.value.detach().cpu() : at::empty(parameter.shape, at::kFloat);
    if (placement.owner != 0) ranks.files->Broadcast(host, placement.owner);
    if (ranks.rank == 0) tensors.push_back({kAdapterPrefix + parameter.name, host});
  }
  return tensors;
}

std::string LastComponent(const std::string& name) { return name.substr(name.rfind('.') + 1); }

// Short names such as "up_proj" where they say the same: PEFT needs them to map our experts onto its fused ones.
std::set<std::string> TargetModules(const Model& model) {
  std::set<std::string> ambiguous;
  for (const Linear& linear : model.weights().linears()) {
    if (linear.lora_a == nullptr) ambiguous.insert(LastComponent(linear.name));
  }
  std::set<std::string> targets;
  for (const Linear& linear : model.weights().linears()) {
    if (linear.lora_a == nullptr) continue;
    targets.insert(ambiguous.contains(LastComponent(linear.name)) ? linear.name : LastComponent(linear.name));
  }
  return targets;
}

Json AdapterConfig(const Model& model, const std::string& base_name) {
  const Linear& adapted =
      *std::ranges::find_if(model.weights().linears(), [](const Linear& linear) { return linear.lora_a != nullptr; });
  const int64_t rank = adapted.lora_a->shape[0];
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", base_name},
          {"r", rank},
          {"lora_alpha", adapted.lora_scale * static_cast<float>(rank)},
          {"target_modules", TargetModules(model)}};
}

absl::StatusOr<LoraOptions> ReadAdapterConfig(const fs::path& path) {
  ASSIGN_OR_RETURN(const Json config, ReadJsonFile(path));
  try {
    return LoraOptions{.rank = config.at("r").get<int>(),
                       .alpha = config.at("lora_alpha").get<float>(),
                       .targets = config.at("target_modules").get<std::vector<std::string>>()};
  } catch (const Json::exception& error) {
    return BadInput(path.string(), ": needs r, lora_alpha and a list of target_modules: ", error.what());
  }
}

}  // namespace

absl::Status SaveTrainedWeights(const Model& model, const std::string& base_name, const fs::path& folder) {
  if (!HasAdapters(model)) return model.Save(folder);
  const std::vector<NamedTensor> adapters =
      model.ranks() != nullptr ? CollectAdapters(model, *model.ranks()) : HeldAdapters(model);
  if (adapters.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(CreateFolders(folder));
  RETURN_IF_ERROR(WriteSafetensors(folder / kAdapterWeights, adapters));
  RETURN_IF_ERROR(model.SaveTokenizer(folder));
  return WriteFileAtomically(folder / kAdapterConfig, DumpJson(AdapterConfig(model, base_name), 2) + "\n");
}

absl::Status LoadTrainedWeights(const fs::path& folder, Model& model) {
  if (std::error_code error; !fs::exists(folder / kAdapterConfig, error)) return model.Reload(folder);
  if (!HasAdapters(model)) {
    ASSIGN_OR_RETURN(const LoraOptions options, ReadAdapterConfig(folder / kAdapterConfig));
    RETURN_IF_ERROR(model.AttachLora(options));
  }
  return ReadSafetensors(folder / kAdapterWeights, HeldAdapters(model));
}

}  // namespace baton
