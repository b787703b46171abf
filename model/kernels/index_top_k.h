// The indexer's search: for each token, the entries of its sequence whose keys score best.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "model/kernels/packed_rows.h"

namespace baton {

// The score of a key k is the sum over the heads h of head_weights[h] * max(0, vectors[h] . k).
struct IndexQueries {
  at::Tensor vectors;       // [T, heads, D]
  at::Tensor head_weights;  // [T, heads]
  std::span<const int32_t> sequences;
  std::span<const int32_t> visible;  // A token sees this many of its sequence's first entries.
};

struct IndexRule {
  // A pool is the `pool_blocks` blocks of `block_size` entries with the best single scores. The block of the newest
  // visible entry is always one of them.
  enum class Pool { kNone, kBuilds, kUses };

  int top_k = 0;
  Pool pool = Pool::kNone;
  int pool_blocks = 0;
  int block_size = 0;

  int BlocksOf(int entries) const { return (entries + block_size - 1) / block_size; }

  // Whether a token that sees so many entries has blocks outside its pool.
  bool Limits(int visible) const { return pool != Pool::kNone && BlocksOf(visible) > pool_blocks; }
};

// Returns [T, top_k], int32, on the keys' device: each token's best entries, ascending, and then -1 if it sees fewer.
// Among equal scores the lower entry wins, and NaN counts as minus infinity. A token's result depends on no other
// token.
//
// `pool` is [T, pool_blocks], int32, ascending. Only the rows of tokens that the rule limits mean anything, and it may
// be undefined if there are none. With kBuilds it is replaced, and all visible entries are eligible. With kUses only
// the pool's entries are scored.
at::Tensor BestEntries(const IndexQueries& queries, const PagedRows& keys, const IndexRule& rule, at::Tensor& pool);

}  // namespace baton
