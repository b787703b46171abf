#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/config_reader.h"
#include "model/rope.h"

namespace baton {

// Llama, and the Qwen models that differ from it only in options.
struct LlamaConfig {
  int vocab_size = 0;
  int hidden_size = 0;
  int layers = 0;
  int max_positions = 0;
  bool tied_embeddings = false;
  float norm_epsilon = 0;
  float initializer_range = 0;

  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  bool qk_norm = false;
  RopeConfig rope;

  int mlp_size = 0;
  bool mlp_bias = false;

  std::vector<bool> sparse;  // For each layer, whether experts take the place of the MLP.
  int experts = 0;
  int experts_per_token = 0;
  int expert_size = 0;
  bool normalize_expert_weights = false;
};

// `model_type` is llama, qwen2, qwen3 or qwen3_moe.
absl::StatusOr<LlamaConfig> ReadLlamaConfig(ConfigReader& reader, std::string_view model_type);

}  // namespace baton
