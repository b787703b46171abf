// A running softmax over blocks of keys. Blocks start at fixed positions, and every score and every element of a result
// is one chain of multiply-adds, so a query's result is the same whichever queries share its tile.
#include "model/kernels/paged/attention_tile.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/paged/attention_tile.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/aligned_allocator.h"
#include "hwy/highway.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr int kSharedQueries = 3;  // Queries that share each load; their sums just fit in 16 registers.
constexpr int kSharedVectors = 4;
constexpr int kKeyBlock = 64;
constexpr int kLineFloats = 16;
constexpr float kMasked = std::numeric_limits<float>::lowest();

// Four elements from every fourth of `rows`, side by side.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadQuads(Tag tag, const float* const* rows, int element) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, *rows + element);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadQuads(half, rows + hn::MaxLanes(half), element), LoadQuads(half, rows, element));
  }
}

// to[element * kKeyBlock + i] = rows[i][element], for kLanes rows.
HWY_INLINE void TransposeRows(const float* const* rows, int size, float* to) {
  constexpr hn::Repartition<double, decltype(kFloats)> kPairs;
  int element = 0;
  for (; element + 4 <= size; element += 4, to += 4 * kKeyBlock) {
    const Vector a = LoadQuads(kFloats, rows, element), b = LoadQuads(kFloats, rows + 1, element);
    const Vector c = LoadQuads(kFloats, rows + 2, element), d = LoadQuads(kFloats, rows + 3, element);
    const auto store_two = [&](Vector ab, Vector cd, float* first) HWY_ATTR {
      const auto left = hn::BitCast(kPairs, ab), right = hn::BitCast(kPairs, cd);
      hn::Store(hn::BitCast(kFloats, hn::InterleaveLower(kPairs, left, right)), kFloats, first);
      hn::Store(hn::BitCast(kFloats, hn::InterleaveUpper(kPairs, left, right)), kFloats, first + kKeyBlock);
    };
    store_two(hn::InterleaveLower(kFloats, a, b), hn::InterleaveLower(kFloats, c, d), to);
    store_two(hn::InterleaveUpper(kFloats, a, b), hn::InterleaveUpper(kFloats, c, d), to + 2 * kKeyBlock);
  }
  for (; element < size; ++element, to += kKeyBlock) {
    for (int i = 0; i < kLanes; ++i) to[i] = rows[i][element];
  }
}

// Rows of floats in scratch memory, each aligned and padded to whole vectors.
struct Rows {
  float* data;
  int stride;

  float* operator[](int row) const { return data + row * stride; }
  Rows From(int row, int column = 0) const { return {data + row * stride + column, stride}; }
};

// sums[q] += factors[q][i] * load(i, vector), for i in [begin, end) in order.
template <int kQueries, int kVectors, typename Load>
HWY_INLINE void Accumulate(Rows factors, int begin, int end, const Load& load, Rows sums) {
  Vector held[kQueries][kVectors];
  HWY_UNROLL(3) for (int q = 0; q < kQueries; ++q) {
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) held[q][v] = hn::Load(kFloats, sums[q] + v * kLanes);
  }
  for (int64_t i = begin; i < end; ++i) {
    Vector factor[kQueries];
    HWY_UNROLL(3) for (int q = 0; q < kQueries; ++q) factor[q] = hn::Set(kFloats, factors[q][i]);
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) {
      const Vector loaded = load(i, v);
      HWY_UNROLL(3) for (int q = 0; q < kQueries; ++q) held[q][v] = hn::MulAdd(factor[q], loaded, held[q][v]);
    }
  }
  HWY_UNROLL(3) for (int q = 0; q < kQueries; ++q) {
    HWY_UNROLL(4) for (int v = 0; v < kVectors; ++v) hn::Store(held[q][v], kFloats, sums[q] + v * kLanes);
  }
}

// The same over the first `columns` of the rows that `row(i)` points at.
template <int kQueries, typename Row>
HWY_NOINLINE void AccumulateRows(Rows factors, int begin, int end, const Row row, int columns, Rows sums) {
  int first = 0;
  const auto whole = [&](int64_t i, int v) HWY_ATTR { return hn::LoadU(kFloats, row(i) + first + v * kLanes); };
  for (; first + kSharedVectors * kLanes <= columns; first += kSharedVectors * kLanes) {
    Accumulate<kQueries, kSharedVectors>(factors, begin, end, whole, sums.From(0, first));
  }
  for (; first + 2 * kLanes <= columns; first += 2 * kLanes) {
    Accumulate<kQueries, 2>(factors, begin, end, whole, sums.From(0, first));
  }
  const auto partial = [&](int64_t i, int) HWY_ATTR { return hn::LoadN(kFloats, row(i) + first, columns - first); };
  for (; first < columns; first += kLanes) Accumulate<kQueries, 1>(factors, begin, end, partial, sums.From(0, first));
}

int WholeVectors(int floats) { return (floats + kLanes - 1) / kLanes * kLanes; }

// For a row of scratch memory.
HWY_INLINE void Scale(float* row, int size, Vector factor) {
  for (int i = 0; i < size; i += kLanes) hn::Store(hn::Mul(hn::Load(kFloats, row + i), factor), kFloats, row + i);
}

// Queries are numbered by KV head, and within it from the tile's first.
class Tile {
 public:
  Tile(const AttentionShape& shape, const AttentionTile& tile, hwy::AlignedVector<float>& scratch)
      : shape_(shape),
        tile_(tile),
        group_(shape.heads / shape.kv_heads),
        size_(shape.head_size),
        each_(tile.end_query - tile.first_query),
        count_(each_ * tile.kv_heads) {
    for (int query = 0; query < count_; ++query) {
      const int index = tile.first_query + query % each_;
      positions_[query] = tile.first_position + index / group_;
      offsets_[query] = (int64_t{index / group_} * shape.heads + query / each_ * group_ + index % group_) * size_;
      largest_[query] = kMasked;
    }
    const int stride = WholeVectors(size_);
    const int floats = 2 * count_ * stride + count_ * kLanes + (kSharedQueries + size_) * kKeyBlock;
    if (std::ssize(scratch) < floats) scratch.resize(floats);
    queries_ = {scratch.data(), stride};
    sums_ = {queries_[count_], stride};
    totals_ = {sums_[count_], kLanes};
    scores_ = {totals_[count_], kKeyBlock};
    keys_ = {scores_[kSharedQueries], kKeyBlock};
  }

  void Attend() {
    const Vector scale = hn::Set(kFloats, 1 / std::sqrt(static_cast<float>(size_)));
    for (int query = 0; query < count_; ++query) {
      // Copies, since masked loads and stores are slow on some processors.
      float* row = queries_[query];
      std::copy_n(tile_.queries + offsets_[query], size_, row);
      Scale(row, size_, scale);
    }
    std::fill(sums_[0], totals_[count_], 0.0F);

    const int length = positions_[count_ - 1] + 1;
    for (int first = 0; first < length; first += kKeyBlock) {
      const int keys = std::min(kKeyBlock, length - first);
      FindRows(first, keys);
      Fetch(keys);
      for (int head = 0; head < tile_.kv_heads; ++head) {
        LoadBlock(keys, head);
        int query = head * each_;
        const int end = query + each_;
        while (positions_[query] < first) ++query;
        for (; query + kSharedQueries <= end; query += kSharedQueries) AttendBlock<kSharedQueries>(query, first);
        if (end - query == 2) AttendBlock<2>(query, first);
        if (end - query == 1) AttendBlock<1>(query, first);
      }
    }

    for (int query = 0; query < count_; ++query) {
      const Vector total = hn::SumOfLanes(kFloats, hn::Load(kFloats, totals_[query]));
      Scale(sums_[query], size_, hn::Div(hn::Set(kFloats, 1), total));
      std::copy_n(sums_[query], size_, tile_.output + offsets_[query]);
    }
  }

 private:
  // Fills rows_. Past the block's end it repeats the last.
  void FindRows(int first, int count) {
    const int64_t stride = int64_t{shape_.kv_heads} * size_;
    for (int i = 0, page = first / shape_.page_tokens, slot = first % shape_.page_tokens; i < count; ++i) {
      rows_[i] = (int64_t{tile_.pages[page]} * shape_.page_tokens + slot) * stride;
      if (++slot < shape_.page_tokens) continue;
      slot = 0;
      ++page;
    }
    std::fill(rows_ + count, std::end(rows_), rows_[count - 1]);
  }

  // Between two iterations the weights have pushed the KV cache out of the processor's caches. Four streams of plain
  // loads bring a block back fastest: the processor drops prefetches that come in a burst.
  HWY_NOINLINE void Fetch(int count) const {
    const volatile float *keys = tile_.keys, *values = tile_.values;
    const int64_t width = int64_t{tile_.kv_heads} * size_;
    for (int half = (count + 1) / 2, row = 0; row < half; ++row) {
      const int64_t low = rows_[row], high = rows_[row + half];
      for (int64_t i = 0; i < width; i += kLineFloats) {
        [[maybe_unused]] const float lines[] = {keys[low + i], keys[high + i], values[low + i], values[high + i]};
      }
    }
  }

  // Fills keys_ and values_.
  HWY_NOINLINE void LoadBlock(int count, int head) {
    const float* keys[kKeyBlock];
    for (int i = 0; i < kKeyBlock; ++i) {
      keys[i] = tile_.keys + rows_[i] + head * size_;
      values_[i] = tile_.values + rows_[i] + head * size_;
    }
    for (int i = 0; i < count; i += kLanes) TransposeRows(keys + i, size_, keys_[0] + i);
  }

  template <int kQueries>
  void AttendBlock(int query, int first) {
    int seen[kQueries];  // Keys of the block, in ascending order.
    for (int q = 0; q < kQueries; ++q) seen[q] = std::min(kKeyBlock, positions_[query + q] + 1 - first);
    std::fill(scores_[0], scores_[kQueries], 0.0F);
    const auto key = [keys = keys_.data](int64_t element) { return keys + element * kKeyBlock; };
    AccumulateRows<kQueries>(queries_.From(query), 0, size_, key, WholeVectors(seen[kQueries - 1]), scores_);
    for (int q = 0; q < kQueries; ++q) Weigh(query + q, scores_[q], seen[q]);

    const auto value = [values = values_](int64_t position) { return values[position]; };
    AccumulateRows<kQueries>(scores_, 0, seen[0], value, size_, sums_.From(query));
    for (int q = 1; q < kQueries; ++q) {
      if (seen[q] > seen[0]) AccumulateRows<1>(scores_.From(q), seen[0], seen[q], value, size_, sums_.From(query + q));
    }
  }

  // Turns a query's scores into weights, and rescales its sums so far if one of them is its largest yet.
  HWY_NOINLINE void Weigh(int query, float* scores, int count) {
    std::fill(scores + count, scores + WholeVectors(count), kMasked);
    Vector largest = hn::Set(kFloats, largest_[query]);
    for (int i = 0; i < count; i += kLanes) largest = hn::Max(largest, hn::Load(kFloats, scores + i));
    largest = hn::MaxOfLanes(kFloats, largest);
    Vector total = hn::Load(kFloats, totals_[query]);
    if (largest_[query] != kMasked && hn::GetLane(largest) != largest_[query]) {
      const Vector decay = ExpOfNegative(hn::Sub(hn::Set(kFloats, largest_[query]), largest));
      total = hn::Mul(total, decay);
      Scale(sums_[query], size_, decay);
    }
    largest_[query] = hn::GetLane(largest);
    for (int i = 0; i < count; i += kLanes) {
      const Vector weights = ExpOfNegative(hn::Sub(hn::Load(kFloats, scores + i), largest));
      hn::Store(weights, kFloats, scores + i);
      total = hn::Add(total, weights);
    }
    hn::Store(total, kFloats, totals_[query]);
  }

  const AttentionShape& shape_;
  const AttentionTile& tile_;
  const int group_;
  const int size_;
  const int each_;           // Queries of one KV head.
  const int count_;          // Queries.
  Rows queries_;             // [queries, head size], divided by the root of the head size.
  Rows sums_;                // [queries, head size]: weighted values.
  Rows totals_;              // [queries, kLanes]: parts of the sum of the weights.
  Rows scores_;              // [kSharedQueries, kKeyBlock]
  Rows keys_;                // [head size, kKeyBlock]
  int64_t rows_[kKeyBlock];  // Where the block's positions lie in the tables.
  const float* values_[kKeyBlock];
  int positions_[kTileQueries];
  int64_t offsets_[kTileQueries];  // In the queries and the output.
  float largest_[kTileQueries];
};

void Attend(const AttentionShape& shape, const AttentionTile& tile) {
  thread_local hwy::AlignedVector<float> scratch;
  Tile(shape, tile, scratch).Attend();
}

}  // namespace
}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(Attend);

void AttendTile(const AttentionShape& shape, const AttentionTile& tile) { HWY_DYNAMIC_DISPATCH(Attend)(shape, tile); }

}  // namespace baton
#endif
