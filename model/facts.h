// What a model's configuration implies. Free of tensors, so that schedulers and planners can use it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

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
};

struct ModelFacts {
  std::string architecture;  // The `model_type` of config.json.
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t max_positions = 0;
  int layers = 0;
  int moe_layers = 0;  // This and the next two are 0 for a dense model.
  int experts = 0;
  int experts_per_token = 0;
  int64_t engram_parameters = 0;    // Those in lookup tables, which published sizes leave out.
  std::vector<int32_t> eos_ids;     // From config.json and generation_config.json.
  std::vector<StreamSpec> streams;  // A stream is named by its index here.
};

}  // namespace baton
