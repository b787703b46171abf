// All that an architecture knows about where its tokens come from and where their state is kept.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace baton {

// The tokens of one forward pass, a row each. All lists have the same, positive length T.
struct BatchLayout {
  std::vector<int32_t> tokens;     // Each below the vocabulary size.
  std::vector<int32_t> positions;  // From 0 in the token's sequence.
  std::vector<int32_t> sequences;  // Which row of StreamView::pages describes the token's sequence.

  int64_t size() const { return static_cast<int64_t>(tokens.size()); }
};

// Where a stream's entries are. Entry j of sequence s is the row
//   pages[s][j / entries_per_page] * entries_per_page + j % entries_per_page
// of `table`. This must hold for every entry that some token of the batch may read (see StreamSpec), the new ones
// included. Other elements of `pages` are never used, and other rows of `table` never influence a result.
struct StreamView {
  at::Tensor table;  // [rows, width], contiguous, on the model's device. It may have no rows.
  at::Tensor pages;  // [sequences, pages], int32, contiguous, on the CPU.
  int entries_per_page = 1;
};

// A flat batch of tokens from many sequences, for one call of Model::Forward. Every earlier token of a token's sequence
// is either in an earlier row or was in an earlier batch. PackedBatch holds whole sequences and is differentiable; the
// serving engine's batch stands on a paged cache. Each stream is written exactly once in a forward pass.
class TokenBatch {
 public:
  virtual ~TokenBatch() = default;

  virtual const BatchLayout& layout() const = 0;

  // The token `distance` places before the one in `row`, for 1 <= distance <= its position.
  virtual int32_t TokenBefore(int64_t row, int distance) const = 0;

  // Stores `entries` [N, width]: one for each token with (position + 1) % tokens_per_entry == 0, in the order of the
  // rows. N may be 0. The view stays valid until the forward pass ends.
  virtual StreamView Append(int stream, const at::Tensor& entries) = 0;

  // Stores `keys` and `values` [T, KV heads, D] in their streams, and returns [T, heads, D]: for each of `queries`
  // [T, heads, D], softmax(q . k / sqrt(D)) v over its own and all earlier tokens of its sequence. Query head h uses KV
  // head h / (heads / KV heads). All four tensors are contiguous.
  virtual at::Tensor CausalAttention(int key_stream, int value_stream, const at::Tensor& queries,
                                     const at::Tensor& keys, const at::Tensor& values) = 0;
};

}  // namespace baton
