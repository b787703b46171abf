// What a model's configuration implies. Free of tensors, so that schedulers and planners can use it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "model/kernels/minifloat.h"

namespace baton {

struct VisionConfig;

// One kind of state that a model keeps for each sequence: a growing list of vectors, called entries. Entry j covers
// the positions [j * tokens_per_entry, (j + 1) * tokens_per_entry) and is written by the last of them. It never changes
// afterwards and depends on no later token, so sequences with a common prefix can share it, and going back to an
// earlier position needs no undoing. Any number of layers may read a stream.
struct StreamSpec {
  int width = 0;
  int tokens_per_entry = 1;
  // The token at position t reads only the entries t - window < j <= t. 0: it may read them all. A stream with a window
  // has one token per entry.
  int window = 0;
  // Positive for the keys or values of TokenBatch::CausalAttention: an entry is this many heads, side by side. No other
  // call touches such a stream, so a cache may lay it out as it likes.
  int attention_heads = 0;
  // The size of an entry in the architecture's own serving format: packed FP4 or FP8, or else 16 bits a value.
  int native_bytes = 0;
  // What entries are rounded to when they are stored. Null: they stay as they are.
  const BlockFormat* format = nullptr;
  bool draft = false;  // Only the draft stages read it.
};

// How far back a pass must start, with empty windows, to compute a token. See docs/kv-cache.md.
struct ReplayReach {
  int64_t before_new_entries = 0;  // The encoder, before the first position that has no global entries yet.
  int64_t before_decoder = 0;      // The encoder, before the decoder's start.
  int64_t decoder = 0;             // The decoder, before the first token whose logits are needed.
};

struct ModelFacts {
  std::string architecture;   // The `model_type` of config.json.
  std::string configuration;  // All of that file.
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;
  int layers = 0;
  int moe_layers = 0;  // This and the next two are 0 for a dense model.
  int experts = 0;
  int experts_per_token = 0;
  int64_t engram_parameters = 0;  // Those in lookup tables, which published sizes leave out.
  int64_t side_parameters = 0;    // Those beside the backbone, which they leave out too: drafts and vision.
  // Those that a token of a long prompt, and a sampled token, are multiplied by. 0 if the architecture does not say.
  int64_t active_prefill_parameters = 0;
  int64_t active_decode_parameters = 0;
  // For a model with windows. The layers from this one on write only to windows, so most of a prompt can skip them.
  int decoder_layer = 0;
  ReplayReach exact_replay;
  ReplayReach bounded_replay;
  int draft_block = 0;              // The most tokens that its Drafter proposes. 0: it has none.
  std::vector<int32_t> eos_ids;     // From config.json and generation_config.json.
  std::vector<StreamSpec> streams;  // A stream is named by its index here.
  // Null if it takes no images.
  std::shared_ptr<const VisionConfig> vision;
};

}  // namespace baton
