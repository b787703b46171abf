// Causal attention over keys and values that lie in pages.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

namespace baton {

// Consecutive tokens of one sequence: a single one when decoding, or a chunk of a prompt.
struct PagedSegment {
  int first_position = 0;
  int tokens = 0;
  std::span<const int32_t> pages;  // They hold every position up to the last token's.
};

// Position p of a segment is the row pages[p / page_tokens] * page_tokens + p % page_tokens. Other rows are never read.
struct PagedKv {
  const at::Tensor& keys;    // [rows, KV heads * D], contiguous.
  const at::Tensor& values;  // The same shape.
  int page_tokens;
};

// `queries` is [T, heads, D] and contiguous: the segments' tokens in order. Returns, in the same shape,
// softmax(q . k / sqrt(D)) v over each token's own and earlier positions. Query head h uses KV head
// h / (heads / KV heads). Not differentiable.
at::Tensor PagedAttention(const at::Tensor& queries, const PagedKv& kv, std::span<const PagedSegment> segments);

// The same in plain ATen: the kernel's oracle, and its stand-in where there is no kernel.
at::Tensor PlainPagedAttention(const at::Tensor& queries, const PagedKv& kv, std::span<const PagedSegment> segments);

}  // namespace baton
