// Keys are unpacked a tile at a time and transposed, so that each takes a lane and one tile serves many tokens. Scores
// are never stored beyond their tile, so memory does not grow with the sequence.
#include "model/kernels/index_top_k.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <vector>

#include "model/kernels/device_kernels.h"
#include "model/kernels/fused.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/parallel_tasks.h"
#include "model/kernels/twins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/index_top_k.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "model/kernels/packed_rows-inl.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

constexpr int kTileKeys = 96;
constexpr int kKeyVectors = 3;  // With four heads, their sums just fit in 16 registers.
constexpr float kWorst = -std::numeric_limits<float>::infinity();

// The best of scores that arrive in the order of their indices.
class Leaders {
 public:
  explicit Leaders(int count) : count_(count) {}

  // A score at or below this cannot get in. It is NaN while any can.
  float bar() const { return bar_; }

  void Offer(float score, int32_t index) {
    if (score <= bar_ || count_ == 0) return;
    // Keys order like (score, -index). Adding 0 makes a negative zero positive.
    const auto bits = std::bit_cast<uint32_t>(score + 0.0F);
    keys_.push_back(uint64_t{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(index));
    if (std::ssize(keys_) == 2 * int64_t{count_}) Thin();
  }

  // Writes their indices in ascending order.
  void Finish(int32_t* out) {
    if (std::ssize(keys_) > count_) Thin();
    std::ranges::transform(keys_, out, [](uint64_t key) { return static_cast<int32_t>(~key); });
    std::sort(out, out + keys_.size());
  }

 private:
  void Thin() {
    std::nth_element(keys_.begin(), keys_.begin() + count_ - 1, keys_.end(), std::greater());
    keys_.resize(count_);
    const auto bits = static_cast<uint32_t>(keys_.back() >> 32);
    bar_ = std::bit_cast<float>(bits >> 31 != 0 ? bits & ~(1U << 31) : ~bits);
  }

  int count_;
  float bar_ = std::numeric_limits<float>::quiet_NaN();
  std::vector<uint64_t> keys_;
};

// Some keys, and their scores for one token at a time.
class KeyTile {
 public:
  KeyTile(const IndexQueries& queries, const PagedRows& keys)
      : vectors_(In(queries.vectors)),
        head_weights_(In(queries.head_weights)),
        heads_(queries.vectors.size(1)),
        size_(queries.vectors.size(2)),
        reader_(keys.table.const_data_ptr(), keys.format, size_),
        room_(size_),
        keys_(size_ * kTileKeys) {}

  // At most kTileKeys rows of the table.
  void Load(std::span<const int32_t> rows) {
    for (size_t i = 0; i < rows.size(); ++i) {
      const float* key = reader_.Read(rows[i], room_.data());
      for (int element = 0; element < size_; ++element) keys_[element * kTileKeys + i] = key[element];
    }
  }

  // Those of the first `count` keys. The array goes on to a whole vector.
  const float* Score(int64_t token, int count) {
    for (int first = 0; first < count; first += kKeyVectors * Width()) {
      Vector totals[kKeyVectors] = {Splat(0), Splat(0), Splat(0)};
      int64_t head = token * heads_;
      const int64_t end = head + heads_;
      for (; head + 4 <= end; head += 4) AddHeads<4>(head, first, totals);
      for (; head + 2 <= end; head += 2) AddHeads<2>(head, first, totals);
      if (head < end) AddHeads<1>(head, first, totals);
      for (int v = 0; v < kKeyVectors; ++v) {
        const Vector score = hn::IfThenElse(hn::IsNaN(totals[v]), Splat(kWorst), totals[v]);
        hn::StoreU(score, Floats(), scores_ + first + v * Width());
      }
    }
    return scores_;
  }

 private:
  template <int kHeads>
  HWY_INLINE void AddHeads(int64_t head, int first, Vector* totals) const {
    Vector dots[kHeads * kKeyVectors];
    HWY_UNROLL(12) for (Vector& dot : dots) dot = Splat(0);
    const float *queries = vectors_ + head * size_, *keys = keys_.data() + first;
    for (int element = 0; element < size_; ++element, keys += kTileKeys) {
      HWY_UNROLL(12) for (int i = 0; i < kHeads * kKeyVectors; ++i) {
        dots[i] = hn::MulAdd(Splat(queries[i / kKeyVectors * size_ + element]),
                             hn::LoadU(Floats(), keys + i % kKeyVectors * Width()), dots[i]);
      }
    }
    HWY_UNROLL(12) for (int i = 0; i < kHeads * kKeyVectors; ++i) {
      const Vector rectified = hn::IfThenZeroElse(hn::Lt(dots[i], Splat(0)), dots[i]);
      Vector& total = totals[i % kKeyVectors];
      total = hn::MulAdd(Splat(head_weights_[head + i / kKeyVectors]), rectified, total);
    }
  }

  const float* vectors_;
  const float* head_weights_;
  int heads_;
  int size_;
  RowReader reader_;
  std::vector<float> room_;
  std::vector<float> keys_;  // [D, kTileKeys]
  float scores_[kTileKeys] = {};
};

template <typename IndexOf>
HWY_INLINE void OfferAll(const float* scores, int count, const IndexOf& index_of, Leaders& leaders) {
  for (int first = 0; first < count; first += Width()) {
    if (hn::AllTrue(Floats(), hn::Le(hn::LoadU(Floats(), scores + first), Splat(leaders.bar())))) continue;
    for (int i = first; i < std::min<int>(count, first + Width()); ++i) leaders.Offer(scores[i], index_of(i));
  }
}

// Finds a token's pool from its scores, which arrive in order.
class PoolBuilder {
 public:
  PoolBuilder(const IndexRule& rule, int visible)
      : blocks_(rule.pool_blocks), block_size_(rule.block_size), newest_(rule.BlocksOf(visible) - 1) {}

  void Add(const float* scores, int count) {
    for (int i = 0; i < count && block_ < newest_; ++i) {
      peak_ = std::max(peak_, scores[i]);
      if (++filled_ < block_size_) continue;
      leaders_.Offer(peak_, block_++);
      peak_ = kWorst;
      filled_ = 0;
    }
  }

  void Finish(int32_t* out) {
    leaders_.Finish(out);
    out[blocks_ - 1] = newest_;
  }

 private:
  int blocks_;
  int block_size_;
  int newest_;
  Leaders leaders_{blocks_ - 1};
  int block_ = 0;
  int filled_ = 0;
  float peak_ = kWorst;
};

// For the tokens [begin, end), which are of one sequence.
void SearchAll(const IndexQueries& queries, const PagedRows& keys, const IndexRule& rule, int64_t begin, int64_t end,
               int32_t* best, int32_t* pool) {
  const std::span<const int32_t> visible = queries.visible.subspan(begin, end - begin);
  const auto builds = [&](size_t t) { return rule.pool == IndexRule::Pool::kBuilds && rule.Limits(visible[t]); };
  std::vector<Leaders> leaders(visible.size(), Leaders(rule.top_k));
  std::vector<PoolBuilder> builders;
  if (rule.pool == IndexRule::Pool::kBuilds) {
    for (const int32_t count : visible) builders.emplace_back(rule, count);
  }
  KeyTile tile(queries, keys);
  int32_t rows[kTileKeys];
  for (int first = 0, most = std::ranges::max(visible); first < most; first += kTileKeys) {
    const std::span<int32_t> loaded(rows, std::min(kTileKeys, most - first));
    keys.Locate(queries.sequences[begin], first, loaded);
    tile.Load(loaded);
    for (size_t t = 0; t < visible.size(); ++t) {
      const int count = std::min(kTileKeys, visible[t] - first);
      const float* scores = tile.Score(begin + t, count);
      OfferAll(scores, count, [first](int i) { return first + i; }, leaders[t]);
      if (builds(t)) builders[t].Add(scores, count);
    }
  }
  for (size_t t = 0; t < visible.size(); ++t) {
    leaders[t].Finish(best + (begin + t) * rule.top_k);
    if (builds(t)) builders[t].Finish(pool + (begin + t) * rule.pool_blocks);
  }
}

void SearchPool(const IndexQueries& queries, const PagedRows& keys, const IndexRule& rule, int64_t token,
                const int32_t* pool, int32_t* best) {
  std::vector<int32_t> entries, rows;
  for (const int32_t block : std::span(pool + token * rule.pool_blocks, rule.pool_blocks)) {
    const int first = block * rule.block_size, count = std::min(rule.block_size, queries.visible[token] - first);
    entries.resize(entries.size() + count);
    rows.resize(entries.size());
    std::iota(entries.end() - count, entries.end(), first);
    keys.Locate(queries.sequences[token], first, std::span(rows).last(count));
  }
  Leaders leaders(rule.top_k);
  KeyTile tile(queries, keys);
  for (size_t first = 0; first < rows.size(); first += kTileKeys) {
    const int count = std::min<size_t>(kTileKeys, rows.size() - first);
    tile.Load(std::span(rows).subspan(first, count));
    OfferAll(tile.Score(token, count), count, [&](int i) { return entries[first + i]; }, leaders);
  }
  leaders.Finish(best + token * rule.top_k);
}

}  // namespace
}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(SearchAll);
HWY_EXPORT(SearchPool);

at::Tensor BestEntries(const IndexQueries& queries, const PagedRows& keys, const IndexRule& rule, at::Tensor& pool) {
  if (const auto& kernel = KernelsFor(queries.vectors).best_entries) return kernel(queries, keys, rule, pool);
  if (!HasFusedKernel(queries.vectors)) return twin::BestEntries(queries, keys, rule, pool);
  constexpr int64_t kTokensOfATask = 64, kMultipliesWorthThreads = 1 << 19;
  IndexQueries dense = queries;
  dense.vectors = queries.vectors.contiguous();
  dense.head_weights = queries.head_weights.contiguous();
  const int64_t tokens = std::ssize(queries.visible);
  if (rule.pool == IndexRule::Pool::kBuilds) {
    pool =
        rule.Limits(std::ranges::max(queries.visible)) ? at::empty({tokens, rule.pool_blocks}, at::kInt) : at::Tensor();
  }

  const auto pooled = [&](int64_t t) { return rule.pool == IndexRule::Pool::kUses && rule.Limits(queries.visible[t]); };
  std::vector<int64_t> starts;
  int64_t multiplies = 0;
  for (int64_t t = 0; t < tokens; ++t) {
    if (t == 0 || queries.sequences[t] != queries.sequences[t - 1] || t - starts.back() == kTokensOfATask ||
        pooled(t) || pooled(t - 1)) {
      starts.push_back(t);
    }
    multiplies += queries.visible[t] * dense.vectors.stride(0);
  }
  starts.push_back(tokens);

  at::Tensor result = at::empty({tokens, rule.top_k}, at::kInt).fill_(-1);
  int32_t *best = result.mutable_data_ptr<int32_t>(), *blocks = pool.defined() ? pool.data_ptr<int32_t>() : nullptr;
  ParallelTasks(std::ssize(starts) - 1, multiplies >= kMultipliesWorthThreads, [&](int64_t i) {
    if (pooled(starts[i])) return HWY_DYNAMIC_DISPATCH(SearchPool)(dense, keys, rule, starts[i], blocks, best);
    HWY_DYNAMIC_DISPATCH(SearchAll)(dense, keys, rule, starts[i], starts[i + 1], best, blocks);
  });
  return result;
}

}  // namespace baton
#endif
