// Two methods, for two shapes of work. A prompt's chunk has many queries for each key, so each query takes a lane and
// elements of keys and values are broadcast. Decoding has only a few, so the lanes run along the head instead.
#include "model/kernels/paged/attention_tile.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "model/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/paged/attention_tile.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/aligned_allocator.h"
#include "hwy/cache_control.h"
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
using Vector = hn::Vec<decltype(kFloats)>;

constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr int kWidth = 2 * kLanes;  // Queries that go through the lanes together.
constexpr int kUnroll = 4;          // Independent sums that hide the latency of a multiply-add.
constexpr int kSharedHeads = 3;     // Heads that share each load; their sums just fit in 16 registers.
constexpr int kKeyBlock = 64;
constexpr int kLineFloats = 16;
constexpr int kPrefetchDistance = 8;
constexpr float kMasked = std::numeric_limits<float>::lowest();

// exp(x) for x <= 0, with 0 in place of subnormal results, which are slow. NaN stays NaN.
HWY_INLINE Vector ExpOfNegative(Vector x) {
  const auto negligible = hn::Lt(x, hn::Set(kFloats, -80.0F));
  const Vector result = hn::IfThenZeroElse(negligible, hn::Exp(kFloats, hn::IfThenZeroElse(negligible, x)));
  return hn::IfThenElse(hn::IsNaN(x), x, result);
}

// Memory that a thread keeps from one tile to the next.
struct Scratch {
  std::vector<int64_t> offsets;
  hwy::AlignedVector<float> floats;
};

class Tile {
 public:
  Tile(const AttentionShape& shape, const AttentionTile& tile, Scratch& scratch)
      : tile_(tile),
        heads_(shape.heads),
        group_(shape.heads / shape.kv_heads),
        size_(shape.head_size),
        scale_(1 / std::sqrt(static_cast<float>(shape.head_size))) {
    const int length = Position(tile.end_query - 1) + 1;
    // Unrolled loops and prefetches run past the last position, and find it repeated.
    const int padded = length + kUnroll + kPrefetchDistance;
    if (std::ssize(scratch.offsets) < padded) scratch.offsets.resize(padded);
    const int64_t stride = int64_t{shape.kv_heads} * size_;
    int64_t* offset = scratch.offsets.data();
    for (int first = 0; first < length; first += shape.page_tokens) {
      const int64_t row = int64_t{tile.pages[first / shape.page_tokens]} * shape.page_tokens;
      for (int slot = 0; slot < std::min(shape.page_tokens, length - first); ++slot) *offset++ = (row + slot) * stride;
    }
    std::fill_n(offset, padded - length, offset[-1]);
    offsets_ = scratch.offsets.data();

    score_stride_ = (padded / kLanes + 2) * kLanes;
    const int floats = std::max(kSharedHeads * score_stride_, (2 * size_ + kKeyBlock) * kWidth);
    if (std::ssize(scratch.floats) < floats) scratch.floats.resize(floats);
    floats_ = scratch.floats.data();
  }

  void Attend() {
    int query = tile_.first_query;
    // Below a third of the lanes, filling them costs more than reducing across them.
    for (; 3 * (tile_.end_query - query) > kWidth; query += kWidth) {
      AttendAcrossQueries(query, std::min(kWidth, tile_.end_query - query));
    }
    while (query < tile_.end_query) {
      const int heads = std::min({kSharedHeads, tile_.end_query - query, group_ - query % group_});
      if (heads == 1) AttendAlongHead<1>(query);
      if (heads == 2) AttendAlongHead<2>(query);
      if (heads == kSharedHeads) AttendAlongHead<kSharedHeads>(query);
      query += heads;
    }
  }

 private:
  int Position(int query) const { return tile_.first_position + query / group_; }
  int64_t QueryOffset(int query) const { return (int64_t{query / group_} * heads_ + query % group_) * size_; }
  const float* Key(int position) const { return tile_.keys + offsets_[position]; }
  const float* Value(int position) const { return tile_.values + offsets_[position]; }

  float* Scores(int head) const { return floats_ + head * score_stride_; }

  // For kHeads queries of one token, from `query` on.
  template <int kHeads>
  void AttendAlongHead(int query) {
    const int length = Position(query) + 1;
    for (int first = 0; first < length; first += kUnroll) {
      if (query == tile_.first_query) Prefetch(first);
      DotWithKeys<kHeads>(tile_.queries + QueryOffset(query), first);
    }
    float totals[kHeads];
    for (int head = 0; head < kHeads; ++head) totals[head] = Exponentiate(Scores(head), length);
    float* output = tile_.output + QueryOffset(query);
    int element = 0;
    for (; element + kUnroll * kLanes <= size_; element += kUnroll * kLanes) {
      SumValues<kHeads, kUnroll>(length, totals, element, output);
    }
    for (; element < size_; element += kLanes) SumValues<kHeads, 1>(length, totals, element, output);
  }

  // Between two iterations the weights have pushed the KV cache out of the processor's caches.
  HWY_INLINE void Prefetch(int first) const {
    for (int position = first; position < first + kUnroll; ++position) {
      for (int element = 0; element < size_; element += kLineFloats) {
        hwy::Prefetch(Key(position + kPrefetchDistance) + element);
        hwy::Prefetch(Value(position) + element);
      }
    }
  }

  template <int kHeads>
  HWY_INLINE void DotWithKeys(const float* queries, int first) const {
    Vector sums[kHeads * kUnroll];
    HWY_UNROLL(12) for (Vector& sum : sums) sum = hn::Zero(kFloats);
    const auto add_products = [&](int element, const auto& load) HWY_ATTR {
      HWY_UNROLL(12) for (int i = 0; i < kHeads * kUnroll; ++i) {
        sums[i] =
            hn::MulAdd(load(queries + i % kHeads * size_ + element), load(Key(first + i / kHeads) + element), sums[i]);
      }
    };
    int element = 0;
    for (; element + kLanes <= size_; element += kLanes) {
      add_products(element, [](const float* from) HWY_ATTR { return hn::LoadU(kFloats, from); });
    }
    if (const int left = size_ - element; left > 0) {
      add_products(element, [left](const float* from) HWY_ATTR { return hn::LoadN(kFloats, from, left); });
    }
    HWY_UNROLL(12) for (int i = 0; i < kHeads * kUnroll; ++i) {
      Scores(i % kHeads)[first + i / kHeads] = hn::ReduceSum(kFloats, sums[i]) * scale_;
    }
  }

  // Turns scores into unnormalised weights, and returns their sum.
  static float Exponentiate(float* scores, int length) {
    hn::StoreU(hn::Set(kFloats, kMasked), kFloats, scores + length);
    Vector largest = hn::Set(kFloats, kMasked);
    for (int i = 0; i < length; i += kLanes) largest = hn::Max(largest, hn::Load(kFloats, scores + i));
    largest = hn::MaxOfLanes(kFloats, largest);
    Vector total = hn::Zero(kFloats);
    for (int i = 0; i < length; i += kLanes) {
      const Vector weights = ExpOfNegative(hn::Sub(hn::Load(kFloats, scores + i), largest));
      hn::Store(weights, kFloats, scores + i);
      total = hn::Add(total, weights);
    }
    return hn::ReduceSum(kFloats, total);
  }

  // Writes kVectors vectors of each head's output from `element` on. A single one may be cut short by the head's end.
  template <int kHeads, int kVectors>
  HWY_INLINE void SumValues(int length, const float* totals, int element, float* output) const {
    const int lanes = kVectors > 1 ? kLanes : std::min(kLanes, size_ - element);
    Vector sums[kHeads * kVectors];
    HWY_UNROLL(12) for (Vector& sum : sums) sum = hn::Zero(kFloats);
    for (int position = 0; position < length; ++position) {
      HWY_UNROLL(12) for (int i = 0; i < kHeads * kVectors; ++i) {
        const float* from = Value(position) + element + i / kHeads * kLanes;
        const Vector value = kVectors > 1 ? hn::LoadU(kFloats, from) : hn::LoadN(kFloats, from, lanes);
        sums[i] = hn::MulAdd(hn::Set(kFloats, Scores(i % kHeads)[position]), value, sums[i]);
      }
    }
    HWY_UNROLL(12) for (int i = 0; i < kHeads * kVectors; ++i) {
      float* to = output + i % kHeads * size_ + element + i / kHeads * kLanes;
      hn::StoreN(hn::Div(sums[i], hn::Set(kFloats, totals[i % kHeads])), kFloats, to, lanes);
    }
  }

  // A running softmax over blocks of keys, with a lane for each query.
  struct Lanes {
    float* queries;  // [head size, kWidth]
    float* sums;     // [head size, kWidth]
    float* weights;  // [kKeyBlock, kWidth]
    HWY_ALIGN int32_t positions[kWidth];
    HWY_ALIGN float largest[kWidth];
    HWY_ALIGN float total[kWidth];
    HWY_ALIGN float decay[kWidth];  // What the block's new largest score does to the sums so far.
  };

  void AttendAcrossQueries(int first_query, int count) {
    Lanes lanes{.queries = floats_, .sums = floats_ + size_ * kWidth, .weights = floats_ + 2 * size_ * kWidth};
    for (int lane = 0; lane < kWidth; ++lane) {
      const int query = first_query + std::min(lane, count - 1);
      const float* from = tile_.queries + QueryOffset(query);
      for (int element = 0; element < size_; ++element) lanes.queries[element * kWidth + lane] = from[element] * scale_;
      lanes.positions[lane] = Position(query);
      lanes.largest[lane] = kMasked;
    }
    std::fill_n(lanes.sums, size_ * kWidth, 0.0F);

    const int length = lanes.positions[kWidth - 1] + 1;
    for (int first = 0; first < length; first += kKeyBlock) {
      const int keys = std::min(kKeyBlock, length - first);
      for (int key = 0; key < keys; key += kUnroll) ScoreKeys(lanes, first + key, lanes.weights + key * kWidth);
      for (int lane = 0; lane < kWidth; lane += kLanes) UpdateSoftmax(lanes, lane, first, keys);
      int element = 0;
      for (; element + kUnroll <= size_; element += kUnroll) AddValues<kUnroll>(lanes, first, keys, element);
      for (; element < size_; ++element) AddValues<1>(lanes, first, keys, element);
    }

    for (int lane = 0; lane < count; ++lane) {
      float* to = tile_.output + QueryOffset(first_query + lane);
      const float factor = 1 / lanes.total[lane];
      for (int element = 0; element < size_; ++element) to[element] = lanes.sums[element * kWidth + lane] * factor;
    }
  }

  HWY_INLINE void ScoreKeys(const Lanes& lanes, int first, float* scores) const {
    Vector sums[2 * kUnroll];
    HWY_UNROLL(8) for (Vector& sum : sums) sum = hn::Zero(kFloats);
    for (int element = 0; element < size_; ++element) {
      const Vector low = hn::Load(kFloats, lanes.queries + element * kWidth);
      const Vector high = hn::Load(kFloats, lanes.queries + element * kWidth + kLanes);
      HWY_UNROLL(4) for (int k = 0; k < kUnroll; ++k) {
        const Vector key = hn::Set(kFloats, Key(first + k)[element]);
        sums[2 * k] = hn::MulAdd(key, low, sums[2 * k]);
        sums[2 * k + 1] = hn::MulAdd(key, high, sums[2 * k + 1]);
      }
    }
    HWY_UNROLL(8) for (int i = 0; i < 2 * kUnroll; ++i) hn::Store(sums[i], kFloats, scores + i * kLanes);
  }

  // Masks the future and turns the block's scores into weights, for the vector of queries that starts at `lane`.
  static void UpdateSoftmax(Lanes& lanes, int lane, int first, int keys) {
    constexpr hn::RebindToSigned<decltype(kFloats)> kInts;
    const auto positions = hn::Load(kInts, lanes.positions + lane);
    const Vector largest_before = hn::Load(kFloats, lanes.largest + lane);
    Vector largest = largest_before;
    for (int key = 0; key < keys; ++key) {
      float* scores = lanes.weights + key * kWidth + lane;
      const auto future = hn::RebindMask(kFloats, hn::Gt(hn::Set(kInts, first + key), positions));
      const Vector score = hn::IfThenElse(future, hn::Set(kFloats, kMasked), hn::Load(kFloats, scores));
      hn::Store(score, kFloats, scores);
      largest = hn::Max(largest, score);
    }
    const Vector decay = ExpOfNegative(hn::Sub(largest_before, largest));
    Vector total = hn::Mul(hn::Load(kFloats, lanes.total + lane), decay);
    for (int key = 0; key < keys; ++key) {
      float* scores = lanes.weights + key * kWidth + lane;
      const Vector weight = ExpOfNegative(hn::Sub(hn::Load(kFloats, scores), largest));
      hn::Store(weight, kFloats, scores);
      total = hn::Add(total, weight);
    }
    hn::Store(largest, kFloats, lanes.largest + lane);
    hn::Store(decay, kFloats, lanes.decay + lane);
    hn::Store(total, kFloats, lanes.total + lane);
  }

  template <int kElements>
  HWY_INLINE void AddValues(const Lanes& lanes, int first, int keys, int element) const {
    float* stored = lanes.sums + element * kWidth;
    Vector sums[2 * kElements];
    HWY_UNROLL(8) for (int i = 0; i < 2 * kElements; ++i) {
      sums[i] = hn::Mul(hn::Load(kFloats, stored + i * kLanes), hn::Load(kFloats, lanes.decay + i % 2 * kLanes));
    }
    for (int key = 0; key < keys; ++key) {
      const Vector low = hn::Load(kFloats, lanes.weights + key * kWidth);
      const Vector high = hn::Load(kFloats, lanes.weights + key * kWidth + kLanes);
      HWY_UNROLL(4) for (int e = 0; e < kElements; ++e) {
        const Vector value = hn::Set(kFloats, Value(first + key)[element + e]);
        sums[2 * e] = hn::MulAdd(value, low, sums[2 * e]);
        sums[2 * e + 1] = hn::MulAdd(value, high, sums[2 * e + 1]);
      }
    }
    HWY_UNROLL(8) for (int i = 0; i < 2 * kElements; ++i) hn::Store(sums[i], kFloats, stored + i * kLanes);
  }

  const AttentionTile& tile_;
  const int heads_;
  const int group_;
  const int size_;
  const float scale_;
  const int64_t* offsets_;  // Of each position's row in the tables.
  int score_stride_;
  float* floats_;
};

void Attend(const AttentionShape& shape, const AttentionTile& tile) {
  thread_local Scratch scratch;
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
