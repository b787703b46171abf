// All that an architecture knows about where its tokens come from and where their state is kept.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "model/kernels/packed_rows.h"

namespace baton {

struct ImagePatches;

// Each position of an image's span holds a negative token that stands for the image; see model/image/spans.h.
inline bool IsInImage(int32_t token) { return token < 0; }

// Gives [length of the span, hidden size].
using SpanEmbedder = std::function<at::Tensor(const ImagePatches&)>;

// The inputs of a batch's tokens that are in images.
struct SpanInputs {
  std::vector<at::Tensor> spans;  // Whole, even if the batch has only a part of one.
  std::vector<int32_t> rows;      // For each such token in order, its row in the spans laid end to end.
};

// The tokens of one forward pass, a row each. All lists have the same, positive length T.
struct BatchLayout {
  std::vector<int32_t> tokens;     // Each below the vocabulary size, or in an image.
  std::vector<int32_t> positions;  // From 0 in the token's sequence.
  std::vector<int32_t> sequences;  // Which row of PagedRows::pages describes the token's sequence.

  int64_t size() const { return static_cast<int64_t>(tokens.size()); }
};

// Lets a trainer act between layers, in the forward pass and, through the graph, in the backward pass.
class LayerGate {
 public:
  virtual ~LayerGate() = default;

  // Returns the values of `state`, which flows from one layer into `layer`. After the last, that is their number.
  virtual at::Tensor Pass(int layer, const at::Tensor& state) = 0;
};

// What a trainer wants of a forward pass beyond its result. With any, the batch must outlive the backward pass.
struct TrainingOptions {
  bool recompute_layers = false;  // Keep only each layer's inputs, and compute the layer again in the backward pass.
  // Above 0, the backward pass also gives trainable indexers the gradient of this times their loss, summed over the
  // tokens and layers, and adds that sum, unweighted, to `indexer_loss`.
  float indexer_loss_weight = 0;
  double* indexer_loss = nullptr;
  std::span<const int32_t> row_uses;  // With that loss: how many tokens each row stands for.
  LayerGate* gate = nullptr;
};

// A flat batch of tokens from many sequences, for one call of Model::Forward. Every earlier token of a token's sequence
// is either in an earlier row or was in an earlier batch. PackedBatch holds whole sequences and is differentiable; the
// serving engine's batch stands on a paged cache. Each stream is written at most once in a forward pass, and what that
// returns stays valid until the pass ends. Entries are rounded to their stream's format as they are stored.
class TokenBatch {
 public:
  // The tokens that go on through a model's decoder (see ModelFacts::decoder_layer), as a batch of their own with the
  // same sequence numbers. It is null if there are none, and may be this batch.
  struct Tail {
    TokenBatch* batch = nullptr;
    std::span<const int32_t> rows;  // In this batch, unless the two are one.
  };

  virtual ~TokenBatch() = default;

  virtual const BatchLayout& layout() const = 0;
  virtual Tail Decoder() { return {.batch = this}; }
  virtual TrainingOptions training() const { return {}; }

  // An architecture passes its state through this before each layer, and after the last. It uses the parameters that
  // are named "layers.N." only between the calls for N and N + 1.
  at::Tensor BeforeLayer(int layer, at::Tensor state) const {
    LayerGate* gate = training().gate;
    if (gate == nullptr) return state;
    return gate->Pass(layer, state);
  }

  // Whether the streams that only draft stages read are to be written.
  virtual bool keeps_drafts() const { return false; }

  // The token `distance` places before the one in `row`, for 1 <= distance <= its position.
  virtual int32_t TokenBefore(int64_t row, int distance) const = 0;

  // Gets from `embed` the spans that it does not have already. Called only if some token is in an image.
  virtual SpanInputs EmbedImages(const SpanEmbedder& /*embed*/) { return {}; }

  // For a stream without a window. Stores `entries` [N, width]: one for each token with
  // (position + 1) % tokens_per_entry == 0, in the order of the rows. N may be 0. An entry that is cached already stays
  // as it is. Streams with the same tokens_per_entry have the same pages.
  virtual PagedRows Append(int stream, const at::Tensor& entries) = 0;

  // For a stream with a window. Stores `entries` [T, width], and returns each token's window, oldest entry first. The
  // lists are as long as the window, or as the longest sequence if that is less. A window is cut short where the
  // computation of its sequence started late, as in a replay.
  virtual SelectedRows AppendToWindow(int stream, const at::Tensor& entries) = 0;

  // Stores `keys` and `values` [T, KV heads, D] in their streams, and returns [T, heads, D]: for each of `queries`
  // [T, heads, D], softmax(q . k / sqrt(D)) v over its own and all earlier tokens of its sequence. Query head h uses KV
  // head h / (heads / KV heads). All four tensors are contiguous.
  virtual at::Tensor CausalAttention(int key_stream, int value_stream, const at::Tensor& queries,
                                     const at::Tensor& keys, const at::Tensor& values) = 0;
};

}  // namespace baton
