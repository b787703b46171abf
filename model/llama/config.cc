#include "model/llama/config.h"

#include <algorithm>

#include "base/status.h"

namespace baton {
namespace {

void RefuseUnsupported(ConfigReader& reader) {
  reader.Require(!reader.Has("quantization_config"), "quantization_config",
                 "is not supported for this architecture; use a float32, float16 or bfloat16 checkpoint");
  reader.Only("hidden_act", R"("silu")");
  reader.Only("attention_dropout", "0");
  reader.Only("use_sliding_window", "false");
  reader.Only("rope_interleaved", "false");
  reader.Only("per_layer_config", "{}");
  for (const std::string& type : reader.Strings("layer_types")) {
    reader.Require(type == "full_attention", "layer_types",
                   absl::StrCat("holds \"", type, "\", which is not supported"));
  }
}

void ReadAttention(ConfigReader& reader, std::string_view model_type, LlamaConfig& config) {
  config.heads = reader.Int("num_attention_heads", 1, kMaxHeads);
  config.kv_heads = reader.Int("num_key_value_heads", 1, kMaxHeads, model_type == "qwen3_moe" ? 4 : config.heads);
  reader.Require(config.heads % config.kv_heads == 0, "num_key_value_heads", "must divide num_attention_heads");
  config.head_size =
      reader.Int("head_dim", 2, kMaxHeadWidth, model_type == "qwen3" ? 128 : config.hidden_size / config.heads);
  reader.Require(config.head_size % 2 == 0, "head_dim", "must be even");
  config.output_bias = model_type != "qwen2" && reader.Bool("attention_bias", false);
  config.qkv_bias = model_type == "qwen2" || config.output_bias;
  config.qk_norm = model_type.starts_with("qwen3");
  config.rope = ReadRopeConfig(reader, config.max_positions);
  if (config.rope.scaling == RopeConfig::Scaling::kYarn) {
    // Qwen's model cards turn YaRN on and leave max_position_embeddings as it was.
    config.max_positions = static_cast<int>(
        std::clamp<double>(config.rope.factor * config.rope.original_positions, config.max_positions, kMaxPositions));
  }
}

void ReadExperts(ConfigReader& reader, LlamaConfig& config) {
  const int experts = reader.Int(reader.Has("num_local_experts") ? "num_local_experts" : "num_experts", 0,
                                 kMaxExpertsInAll / config.layers);
  const int step = reader.Int("decoder_sparse_step", 1, kMaxLayers, 1);
  const std::vector<int> dense = reader.Ints("mlp_only_layers", 0, kMaxLayers);
  for (int layer = 0; layer < config.layers; ++layer) {
    config.sparse[layer] = experts > 0 && (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  }
  if (std::ranges::count(config.sparse, true) == 0) return;
  config.experts = experts;
  config.experts_per_token = reader.Int("num_experts_per_tok", 1, experts);
  config.expert_size = reader.Int("moe_intermediate_size", 1, kMaxWidth);
  config.normalize_expert_weights = reader.Bool("norm_topk_prob", false);
}

}  // namespace

absl::StatusOr<LlamaConfig> ReadLlamaConfig(ConfigReader& reader, std::string_view model_type) {
  RefuseUnsupported(reader);
  const bool llama = model_type == "llama";
  LlamaConfig config = {
      .vocab_size = reader.Int("vocab_size", 1, kMaxVocabulary),
      .hidden_size = reader.Int("hidden_size", 1, kMaxWidth),
      .layers = reader.Int("num_hidden_layers", 1, kMaxLayers),
      .max_positions = reader.Int("max_position_embeddings", 1, kMaxPositions, llama ? 2048 : 32768),
      .tied_embeddings = reader.Bool("tie_word_embeddings", false),
      .norm_epsilon = static_cast<float>(reader.Number("rms_norm_eps", 0, 1e-6)),
      .initializer_range = static_cast<float>(reader.Number("initializer_range", 0, 0.02)),
      .mlp_bias = llama && reader.Bool("mlp_bias", false),
  };
  ReadAttention(reader, model_type, config);
  config.sparse.resize(config.layers);
  if (model_type == "qwen3_moe") ReadExperts(reader, config);
  if (std::ranges::count(config.sparse, false) > 0) config.mlp_size = reader.Int("intermediate_size", 1, kMaxWidth);
  RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace baton
