#include "model/v41/indexer.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/twins.h"
#include "model/v41/projection.h"

namespace baton::v41 {
namespace {

// The gathered vectors of so many tokens are held at once.
constexpr int64_t kLossChunkTokens = 64;

// `index` is the tokens' query vectors, their head weights and their selected keys [T, K, D]. Returns [T].
at::Tensor IndexerLoss(const Tensors& index, const AttentionOperands& attention) {
  const at::Tensor unused = attention.sources.back().rows < 0;
  at::Tensor target = twin::SparseAttentionWeights(attention.queries, attention.sinks, attention.sources)
                          .slice(2, -unused.size(1))
                          .sum(1);
  target = target / target.sum(1, /*keepdim=*/true).clamp_min(1e-30);
  const at::Tensor scores = index[1].unsqueeze(1).bmm(index[0].bmm(index[2].transpose(1, 2)).relu()).squeeze(1);
  return (target.xlogy(target) - target * scores.masked_fill(unused, -1e30).log_softmax(1)).sum(1);
}

// The gradients of the query vectors, the head weights and the table of keys.
Tensors IndexerGradients(const Tensors& index, const AttentionOperands& attention, const TrainingOptions& options) {
  Tensors gradients = {at::zeros_like(index[0]), at::zeros_like(index[1]), at::zeros_like(index[2])};
  const at::Tensor uses = IndexTensor(options.row_uses, index[0].device());
  for (int64_t first = 0; first < index[0].size(0); first += kLossChunkTokens) {
    const auto chunk = [&](const at::Tensor& rows) { return rows.slice(0, first, first + kLossChunkTokens); };
    AttentionOperands part = attention;
    part.queries = chunk(part.queries);
    for (SelectedRows& source : part.sources) source.rows = chunk(source.rows);
    const at::Tensor rows = part.sources.back().rows.clamp_min(0);
    Tensors leaves = {chunk(index[0]), chunk(index[1]),
                      index[2].index_select(0, rows.flatten()).unflatten(0, rows.sizes())};
    for (at::Tensor& leaf : leaves) leaf = leaf.detach().requires_grad_();
    const auto loss = [&](const Tensors& inputs) {
      const at::Tensor sum = (IndexerLoss(inputs, part) * chunk(uses)).sum();
      *options.indexer_loss += sum.item<double>();
      return Tensors{sum};
    };
    const Tensors own = Differentiate(leaves, loss, {index[0].new_full({}, options.indexer_loss_weight)});
    chunk(gradients[0]).copy_(own[0]);
    chunk(gradients[1]).copy_(own[1]);
    gradients[2].index_add_(0, rows.flatten(), own[2].flatten(0, 1));
  }
  return gradients;
}

}  // namespace

Indexer::Indexer(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope)
    : heads_(config.indexer.heads),
      ratio_(layer.ratio),
      rule_{.top_k = config.indexer.top_k,
            .pool = layer.builds_pool ? IndexRule::Pool::kBuilds
                    : layer.uses_pool ? IndexRule::Pool::kUses
                                      : IndexRule::Pool::kNone,
            .pool_blocks = config.indexer.pool_blocks,
            .block_size = config.indexer.block_size},
      exact_(exact),
      queries_(AddProjection(scope, "wq_b", heads_ * config.indexer.head_size, config.query_rank)),
      head_weights_(AddProjection(scope, "weights_proj", heads_, config.hidden_size)) {}

at::Tensor Indexer::Select(const IndexerInput& input, at::Tensor& pool) const {
  const BatchLayout& layout = input.layout;
  std::vector<int32_t> visible(layout.size());
  std::ranges::transform(layout.positions, visible.begin(), [&](int32_t position) { return (position + 1) / ratio_; });
  const int most_visible = std::ranges::max(visible);
  const int64_t width = std::min(most_visible, rule_.top_k);
  std::vector<int32_t> rows(layout.size() * width, -1);
  const auto rows_of = [&](int64_t t) {
    return std::span(rows).subspan(t * width, std::min<int64_t>(visible[t], width));
  };

  if (most_visible <= rule_.top_k) {
    for (int64_t t = 0; t < layout.size(); ++t) input.keys.Locate(layout.sequences[t], 0, rows_of(t));
  } else {
    const at::NoGradGuard no_grad;
    IndexQueries queries = MakeQueries(input);
    queries.sequences = layout.sequences;
    queries.visible = visible;
    const at::Tensor best = BestEntries(queries, input.keys, rule_, pool).cpu();
    for (int64_t t = 0; t < layout.size(); ++t) {
      const std::span<int32_t> own = rows_of(t);
      input.keys.Locate(layout.sequences[t], std::span(best.const_data_ptr<int32_t>() + t * width, own.size()), own);
    }
  }
  return IndexTensor(rows, input.hidden.device()).view({layout.size(), width});
}

at::Tensor Indexer::AttachLoss(const at::Tensor& carrier, const IndexerInput& input, const AttentionOperands& attention,
                               const TrainingOptions& options) const {
  if (!NeedsGradient({queries_->weight->value}) || attention.sources.back().rows.size(1) == 0) return carrier;
  AttentionOperands fixed = {attention.queries.detach(), attention.sinks.detach(), attention.sources};
  for (SelectedRows& source : fixed.sources) source.table = source.table.detach();
  const IndexQueries queries = MakeQueries(input);
  const Tensors index = {queries.vectors, queries.head_weights, input.keys.table};
  at::Tensor copy = carrier.detach().clone();
  AttachGradient({index[0], index[1], index[2], carrier}, {copy}, index,
                 [fixed, options](const Tensors& saved, const Tensors& output_gradients) {
                   Tensors gradients = IndexerGradients(saved, fixed, options);
                   gradients.push_back(output_gradients[0]);
                   return gradients;
                 });
  return copy;
}

IndexQueries Indexer::MakeQueries(const IndexerInput& input) const {
  const at::Tensor vectors =
      Rotate((*queries_)(input.query_latent.detach()).unflatten(1, {heads_, -1}), input.rotation);
  return {.vectors = exact_ ? vectors : RoundBlocks(vectors, kIndexFormat),
          .head_weights = (*head_weights_)(input.hidden.detach()) / std::sqrt(heads_ * vectors.size(2))};
}

}  // namespace baton::v41
