// Attention over a sliding window and, in layers with a ratio, over selected entries of a compressed global cache.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "model/layers.h"
#include "model/token_batch.h"
#include "model/v41/config.h"
#include "model/v41/indexer.h"

namespace baton::v41 {

// What the nearest sources below have left for a layer, within one forward pass.
struct GlobalState {
  PagedRows entries;
  PagedRows index_keys;
  at::Tensor selection;  // Rows of both tables for each token.
  at::Tensor pool;       // As in BestEntries.
};

// A layer that is computed again finds its own selection in the GlobalState.
enum class Selecting { kAfresh, kAsBefore };

// Pools each group of `ratio` tokens into a global entry and its index key.
class Compressor {
 public:
  Compressor(const Config& config, int ratio, bool exact, const Scope& attention);

  // Stores the groups that this batch completes, and points `state` at the two streams.
  void Append(const at::Tensor& input, TokenBatch& batch, GlobalState& state) const;

 private:
  at::Tensor Pool(const at::Tensor& input, TokenBatch& batch) const;

  int ratio_;
  std::vector<float> frequencies_;
  const Linear* value_;
  const Linear* gate_ = nullptr;
  Norm norm_;
  const Linear* index_key_;
  Norm index_norm_;
  int pending_stream_ = -1;  // Values and gates, kept until their group is complete.
  int entry_stream_;
  int key_stream_;
};

class Attention {
 public:
  // `config` must outlive it. `exact` turns off the rounding of keys and index queries.
  Attention(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope);

  // `input` and the result are [T, d]. `rotation` is that of the layer's kind.
  at::Tensor operator()(const at::Tensor& input, const Rotation& rotation, TokenBatch& batch, GlobalState& state,
                        Selecting selecting) const;

  // Only stores the tokens' window vectors.
  SelectedRows AppendToWindow(const at::Tensor& input, const Rotation& rotation, TokenBatch& batch) const;

  // Of a KV source.
  const Compressor& compressor() const { return *compressor_; }

 private:
  const Config* config_;
  bool global_;
  const Linear* query_down_;
  Norm query_norm_;
  const Linear* query_up_;
  const Linear* key_value_;
  Norm key_value_norm_;
  const Parameter* sinks_;
  const Parameter* output_groups_;
  const Linear* output_;
  int window_stream_;
  std::optional<Compressor> compressor_;
  std::optional<Indexer> indexer_;
};

}  // namespace baton::v41
