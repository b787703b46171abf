// The configuration of DeepSeek-V4.1's backbone, draft stages and vision tower.
#pragma once

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "model/config_reader.h"
#include "model/image/vision_config.h"
#include "model/rope.h"

namespace baton::v41 {

struct LayerConfig {
  int ratio = 0;  // Tokens in each global entry. 0: the layer attends to its window alone.
  // A layer with a ratio that is not a source takes the entries, or the selection, of the nearest source below it.
  bool kv_source = false;
  bool index_source = false;
  bool builds_pool = false;  // What its indexer does about candidates.
  bool uses_pool = false;
  int engram = -1;  // An index into EngramConfig::layers, or -1.
  bool draft = false;
};

struct IndexerConfig {
  int heads = 0;
  int head_size = 0;
  int top_k = 0;
  int pool_blocks = 0;
  int block_size = 0;
};

struct EngramConfig {
  struct Layer {
    int id = 0;
    std::vector<int> primes;  // The rows of each column's part of the table. A column is an (order, head) pair.
  };

  std::vector<Layer> layers;
  int max_ngram = 0;
  int heads = 0;
  int head_size = 0;
  int pad_token = 0;
  std::optional<int> compressed_vocab_size;  // Checked against the tokenizer.
};

struct ExpertsConfig {
  int count = 0;
  int per_token = 0;
};

struct DraftConfig {
  int stages = 0;  // 0: there is no draft.
  int block = 0;
  int noise_token = 0;
  int markov_rank = 0;
  std::vector<int> target_layers;
  ExpertsConfig experts;
};

struct Config {
  int vocab_size = 0;
  int hidden_size = 0;
  int max_positions = 0;
  float norm_epsilon = 0;
  std::vector<LayerConfig> layers;
  int decoder_layer = 0;  // The last KV source, or 0 if there is none.

  int streams = 0;
  int sinkhorn_iterations = 0;
  float mix_epsilon = 0;

  int heads = 0;
  int head_size = 0;
  int rope_size = 0;
  int query_rank = 0;
  int output_groups = 0;
  int output_rank = 0;
  int window = 0;
  RopeConfig window_rope;  // For layers without a ratio.
  RopeConfig global_rope;  // For everything in the others.
  IndexerConfig indexer;

  ExpertsConfig experts;
  int expert_size = 0;
  bool normalize_expert_weights = false;
  float expert_weight_scale = 0;
  float swiglu_limit = 0;  // Infinite if there is none.

  EngramConfig engram;
  DraftConfig draft;
  std::optional<VisionConfig> vision;
};

// Reads `text_config`, or the top level if there is none, and `vision_config`.
absl::StatusOr<Config> ReadConfig(ConfigReader& root);

}  // namespace baton::v41
