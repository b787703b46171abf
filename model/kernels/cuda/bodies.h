// What a thread of each CUDA kernel does. nvcc compiles this for the GPU, and the host's compiler for the emulator.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "model/kernels/cuda/block.h"
#include "model/kernels/cuda/calls.h"

namespace baton::cuda {

BATON_HOST_DEVICE inline void RunThread(const Block& block, const PackCall& call) {
  const int per_row = (call.width + call.format.block - 1) / call.format.block;
  block.ForEach(PackCall::kThreads, [&](int i) {
    const int64_t item = block.index * PackCall::kThreads + i, row = item / per_row;
    if (row >= call.rows) return;
    call.format.PackBlock(call.values + row * call.width, call.width, item % per_row,
                          call.packed + row * call.format.Bytes(call.width));
  });
}

// One query's attention, a tile of keys at a time. The sums so far are relative to exp(peak_), the largest term.
class RunningAttention {
 public:
  BATON_HOST_DEVICE RunningAttention(const Block& block, const float* query, int size, float sink)
      : block_(block), size_(size), peak_(fmaxf(sink, -FLT_MAX)), total_(expf(sink - peak_)) {
    block.ForEach(size, [&](int d) {
      block.shared.query[d] = query[d] / sqrtf(size);
      block.shared.weighted_values[d] = 0;
    });
  }

  // Takes in the rows row_of(0) to row_of(count - 1), from `column` on. A negative row is none.
  template <typename RowOf>
  BATON_HOST_DEVICE void Add(const Table& keys, const Table& values, int column, int count, const RowOf& row_of) {
    Shared& shared = block_.shared;
    for (int first = 0; first < count; first += kAttentionTile) {
      const int tile = count - first < kAttentionTile ? count - first : kAttentionTile;
      block_.ForEach(tile, [&](int j) {
        const int64_t row = shared.rows[j] = row_of(first + j);
        shared.weights[j] = row < 0 ? -INFINITY : Score(keys, row, column);
      });
      const float peak = fmaxf(peak_, block_.Max(tile, [&](int j) { return shared.weights[j]; }));
      const float shrink = expf(peak_ - peak);
      block_.ForEach(tile, [&](int j) { shared.weights[j] = expf(shared.weights[j] - peak); });
      block_.ForEach(size_, [&](int d) {
        float sum = 0;
        for (int j = 0; j < tile; ++j) {
          if (shared.rows[j] >= 0) sum += shared.weights[j] * values.At(shared.rows[j], column + d);
        }
        shared.weighted_values[d] = shared.weighted_values[d] * shrink + sum;
      });
      total_ = total_ * shrink + block_.Sum(tile, [&](int j) { return shared.weights[j]; });
      peak_ = peak;
    }
  }

  BATON_HOST_DEVICE void Finish(float* output) const {
    block_.ForEach(size_, [&](int d) { output[d] = block_.shared.weighted_values[d] / total_; });
  }

 private:
  BATON_HOST_DEVICE float Score(const Table& keys, int64_t row, int column) const {
    float dot = 0;
    for (int d = 0; d < size_; ++d) dot += block_.shared.query[d] * keys.At(row, column + d);
    return dot;
  }

  const Block& block_;
  int size_;
  float peak_;
  float total_;
};

BATON_HOST_DEVICE inline void RunThread(const Block& block, const PagedAttentionCall& call) {
  const TokenView token = call.tokens[block.index / call.heads];
  const int head = block.index % call.heads, group = call.heads * call.head_size / call.keys.width;
  RunningAttention attention(block, call.queries + block.index * call.head_size, call.head_size, /*sink=*/-INFINITY);
  attention.Add(call.keys, call.values, head / group * call.head_size, token.visible,
                [&](int position) { return call.pages.Row(token.sequence, position); });
  attention.Finish(call.output + block.index * call.head_size);
}

BATON_HOST_DEVICE inline void RunThread(const Block& block, const SparseAttentionCall& call) {
  const int64_t token = block.index / call.heads;
  RunningAttention attention(block, call.queries + block.index * call.head_size, call.head_size,
                             call.sinks[block.index % call.heads]);
  for (int i = 0; i < call.source_count; ++i) {
    const SparseAttentionCall::Source& source = call.sources[i];
    attention.Add(source.table, source.table, 0, source.count,
                  [&](int j) { return source.rows[token * source.count + j]; });
  }
  attention.Finish(call.output + block.index * call.head_size);
}

// One token's candidates. A pool is ascending and ends with the newest block, the only one that may be short.
struct TokenCandidates {
  BATON_HOST_DEVICE TokenCandidates(const Candidates& all, int64_t token)
      : view(all.tokens[token]),
        block_size(all.block_size),
        limited((all.uses_pool || all.builds_pool) && (view.visible + block_size - 1) / block_size > all.pool_blocks),
        pooled(all.uses_pool && limited),
        count(pooled ? (all.pool_blocks - 1) * block_size + (view.visible - 1) % block_size + 1 : view.visible),
        pool(limited ? all.pool + token * all.pool_blocks : nullptr),
        scores(all.scores + token * all.capacity) {}

  BATON_HOST_DEVICE int Entry(int i) const { return pooled ? pool[i / block_size] * block_size + i % block_size : i; }

  TokenView view;
  int block_size;
  bool limited;
  bool pooled;
  int count;
  int32_t* pool;
  float* scores;
};

BATON_HOST_DEVICE inline void RunThread(const Block& block, const ScoreCall& call) {
  const int tiles = (call.candidates.capacity + ScoreCall::kThreads - 1) / ScoreCall::kThreads;
  const int64_t token = block.index / tiles;
  const TokenCandidates own(call.candidates, token);
  block.ForEach(ScoreCall::kThreads, [&](int j) {
    const int i = block.index % tiles * ScoreCall::kThreads + j;
    if (i >= own.count) return;
    const int64_t row = call.pages.Row(own.view.sequence, own.Entry(i));
    float score = 0;
    for (int64_t head = token * call.heads; head < (token + 1) * call.heads; ++head) {
      float dot = 0;
      for (int d = 0; d < call.keys.width; ++d) dot += call.vectors[head * call.keys.width + d] * call.keys.At(row, d);
      score += call.head_weights[head] * (dot < 0 ? 0 : dot);
    }
    own.scores[i] = std::isnan(score) ? -INFINITY : score;
  });
}

// Calls visit(i, place) for the `wanted` best of `count` items, with places in the order of i.
template <typename Score, typename Visit>
BATON_HOST_DEVICE void VisitBest(const Block& block, int count, int wanted, const Score& score, const Visit& visit) {
  const Ranking ranking(count);
  const uint64_t cut = ranking.Cut(block, score, [](int) { return 1; }, wanted);
  block.Enumerate(count, [&](int i) { return ranking.Of(score(i), i) >= cut; }, visit);
}

BATON_HOST_DEVICE inline void RunThread(const Block& block, const SelectCall& call) {
  const TokenCandidates own(call.candidates, block.index);
  VisitBest(
      block, own.count, call.top_k, [&](int i) { return own.scores[i]; },
      [&](int i, int place) { call.best[block.index * call.top_k + place] = own.Entry(i); });
  if (!call.candidates.builds_pool || !own.limited) return;

  const int newest = (own.count - 1) / own.block_size, others = call.candidates.pool_blocks - 1;
  const auto peak_of = [&](int i) {
    float peak = -INFINITY;
    for (int j = 0; j < own.block_size; ++j) peak = fmaxf(peak, own.scores[i * own.block_size + j]);
    return peak;
  };
  VisitBest(block, newest, others, peak_of, [&](int i, int place) { own.pool[place] = i; });
  block.ForEach(1, [&](int) { own.pool[others] = newest; });
}

BATON_HOST_DEVICE inline void RunThread(const Block& block, const DrawCall& call) {
  const TokenDraw draw = call.draws[block.index];
  const int count = call.vocabulary;
  const float* logits = call.logits + int64_t{draw.row} * count;
  const auto finish = [&](DrawnToken drawn) { block.ForEach(1, [&](int) { call.drawn[block.index] = drawn; }); };
  const float largest = block.Max(count, [&](int i) { return std::isfinite(logits[i]) ? logits[i] : INFINITY; });
  if (!std::isfinite(largest)) return finish({.token = -1, .logprob = 0, .top_p_size = 0});

  const bool greedy = draw.temperature == 0;
  const float temperature = greedy ? 1 : draw.temperature, scale = fminf(1 / temperature, FLT_MAX);
  const auto logit = [&](int i) { return logits[i]; };
  const auto weight = [&](int i) { return expf((logits[i] - largest) * scale); };
  const Ranking ranking(count);
  uint64_t cut = 0;
  if (!greedy && draw.top_p > 0 && draw.top_p < 1) {
    cut = ranking.Cut(block, logit, weight, draw.top_p * block.Sum(count, weight));
  }
  const auto kept = [&](int i) { return ranking.Of(logits[i], i) >= cut; };
  const auto weight_before = [&](int end) {
    return block.Sum(end < count ? end : count, [&](int i) { return kept(i) ? weight(i) : 0; });
  };
  const double total = weight_before(count);
  const auto starts_in_time = [&](uint64_t token) {
    const double start = weight_before(token);
    return start <= draw.unit * total && start < total;
  };
  const int token = greedy
                        ? static_cast<int>(-block.Max(count, [&](int i) { return logits[i] == largest ? -i : -count; }))
                        : static_cast<int>(LargestThat(BitsFor(count), starts_in_time));
  finish({.token = token,
          .logprob = static_cast<float>((double{logits[token]} - largest) / temperature - log(total)),
          .top_p_size = static_cast<int32_t>(block.Sum(count, [&](int i) { return kept(i) ? 1 : 0; }))});
}

}  // namespace baton::cuda
