#include "model/v41/indexer.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/v41/entries.h"
#include "model/v41/projection.h"

namespace baton::v41 {
namespace {

// Tokens scored at once. It bounds the memory for the scores of each head.
constexpr int64_t kChunkTokens = 64;

// The blocks with the highest peaks. The newest block is always among them.
std::vector<int32_t> BestBlocks(std::span<const float> scores, const IndexerConfig& config) {
  std::vector<float> peaks;
  for (size_t first = 0; first < scores.size(); first += config.block_size) {
    peaks.push_back(
        std::ranges::max(scores.subspan(first, std::min<size_t>(config.block_size, scores.size() - first))));
  }
  peaks.back() = std::numeric_limits<float>::infinity();
  return TopIndices(peaks, config.pool_blocks);
}

std::vector<int32_t> BestInBlocks(std::span<const float> scores, std::span<const int32_t> blocks,
                                  const IndexerConfig& config) {
  std::vector<int32_t> eligible;
  std::vector<float> eligible_scores;
  for (const int64_t block : blocks) {
    const int64_t end = std::min<int64_t>((block + 1) * config.block_size, std::ssize(scores));
    for (int64_t entry = block * config.block_size; entry < end; ++entry) {
      eligible.push_back(entry);
      eligible_scores.push_back(scores[entry]);
    }
  }
  std::vector<int32_t> best = TopIndices(eligible_scores, config.top_k);
  for (int32_t& index : best) index = eligible[index];
  return best;
}

}  // namespace

Indexer::Indexer(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope)
    : config_(config.indexer),
      layer_(layer),
      exact_(exact),
      queries_(AddProjection(scope, "wq_b", config_.heads * config_.head_size, config.query_rank)),
      head_weights_(AddProjection(scope, "weights_proj", config_.heads, config.hidden_size)) {}

at::Tensor Indexer::Select(const IndexerInput& input, CandidatePool& pool) const {
  const BatchLayout& layout = input.layout;
  const int most_visible = Visible(std::ranges::max(layout.positions));
  const int64_t width = std::min(most_visible, config_.top_k);
  const std::vector<std::vector<int32_t>> best =
      most_visible > config_.top_k ? Rank(input, pool) : std::vector<std::vector<int32_t>>();

  std::vector<int32_t> rows(layout.size() * width, -1);
  for (int64_t t = 0; t < layout.size(); ++t) {
    const std::span<int32_t> own = std::span(rows).subspan(t * width, width);
    const int visible = Visible(layout.positions[t]);
    if (visible <= config_.top_k) {
      LocateEntries(input.entries, layout.sequences[t], 0, own.first(visible));
      continue;
    }
    for (size_t i = 0; i < best[t].size(); ++i) {
      LocateEntries(input.entries, layout.sequences[t], best[t][i], own.subspan(i, 1));
    }
  }
  return IndexTensor(rows, input.hidden.device()).view({layout.size(), width});
}

std::vector<std::vector<int32_t>> Indexer::Rank(const IndexerInput& input, CandidatePool& pool) const {
  const at::NoGradGuard no_grad;
  const BatchLayout& layout = input.layout;
  at::Tensor queries = Rotate((*queries_)(input.query_latent).unflatten(1, {config_.heads, -1}), input.rotation);
  if (!exact_) queries = RoundBlocks(queries, kIndexFormat);
  const at::Tensor head_weights = (*head_weights_)(input.hidden).unsqueeze(1) / std::sqrt(queries[0].numel());

  std::vector<std::vector<int32_t>> best(layout.size());
  pool.resize(layout.size());
  for (int64_t begin = 0, end = 0; begin < layout.size(); begin = end) {
    end = begin + 1;
    if (Visible(layout.positions[begin]) <= config_.top_k) continue;
    const int32_t sequence = layout.sequences[begin];
    while (end < std::min(layout.size(), begin + kChunkTokens) && layout.sequences[end] == sequence) ++end;

    std::vector<int32_t> key_rows(Visible(layout.positions[end - 1]));
    LocateEntries(input.keys, sequence, 0, key_rows);
    const at::Tensor keys = GatherRows(input.keys.table, key_rows);
    const at::Tensor by_head = queries.slice(0, begin, end).matmul(keys.t()).relu_();  // [tokens, heads, entries]
    const at::Tensor scores = head_weights.slice(0, begin, end).bmm(by_head).to(at::kCPU, at::kFloat);
    for (int64_t t = begin; t < end; ++t) {
      const float* own = scores.const_data_ptr<float>() + (t - begin) * key_rows.size();
      best[t] = BestEntries(std::span(own, Visible(layout.positions[t])), pool[t]);
    }
  }
  return best;
}

std::vector<int32_t> Indexer::BestEntries(std::span<const float> scores, std::vector<int32_t>& blocks) const {
  if (layer_.pool == LayerConfig::Pool::kUses) return BestInBlocks(scores, blocks, config_);
  if (layer_.pool == LayerConfig::Pool::kBuilds) blocks = BestBlocks(scores, config_);
  return TopIndices(scores, config_.top_k);
}

}  // namespace baton::v41
