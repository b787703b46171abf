#include "model/v41/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <cmath>

#include "model/kernels/pointwise.h"
#include "model/kernels/sparse_attention.h"
#include "model/v41/projection.h"

namespace baton::v41 {
namespace {

StreamSpec RoundedStream(int width, const BlockFormat& format, bool exact) {
  return {.width = width, .native_bytes = format.Bytes(width), .format = exact ? nullptr : &format};
}

}  // namespace

Compressor::Compressor(const Config& config, int ratio, bool exact, const Scope& attention)
    : ratio_(ratio), frequencies_(RopeFrequencies(config.global_rope, config.rope_size)) {
  const Scope scope = attention.Child("compressor"), indexer = attention.Child("indexer").Steering();
  const int size = config.head_size, key_size = config.indexer.head_size;
  value_ = AddProjection(scope, "wkv", size, config.hidden_size);
  if (ratio > 1) {
    gate_ = AddProjection(scope, "wgate", size, config.hidden_size);
    pending_stream_ =
        scope.AddStream({.width = 2 * size, .window = ratio, .native_bytes = 2 * size * int{sizeof(float)}});
  }
  norm_ = scope.AddNorm("norm", size, config.norm_epsilon);
  index_key_ = AddProjection(indexer, "wk", key_size, size);
  index_norm_ = indexer.AddNorm("k_norm", key_size, config.norm_epsilon);
  StreamSpec entries = RoundedStream(size, kGlobalKvFormat, exact), keys = RoundedStream(key_size, kIndexFormat, exact);
  entries.tokens_per_entry = keys.tokens_per_entry = ratio;
  entry_stream_ = scope.AddStream(entries);
  key_stream_ = scope.AddStream(keys);
}

void Compressor::Append(const at::Tensor& input, TokenBatch& batch, GlobalState& state) const {
  std::vector<int32_t> first_positions;
  for (const int32_t position : batch.layout().positions) {
    if ((position + 1) % ratio_ == 0) first_positions.push_back(position + 1 - ratio_);
  }
  const Rotation rotation = MakeRotation(first_positions, frequencies_, /*adjacent_pairs=*/true, 1, input.device());
  const at::Tensor latent = norm_(ratio_ > 1 ? Pool(input, batch) : (*value_)(input));
  state.entries = batch.Append(entry_stream_, Rotate(latent, rotation));
  state.index_keys = batch.Append(key_stream_, Rotate(index_norm_((*index_key_)(latent.detach())), rotation));
}

at::Tensor Compressor::Pool(const at::Tensor& input, TokenBatch& batch) const {
  const SelectedRows pending = batch.AppendToWindow(pending_stream_, at::cat(ApplyEach({value_, gate_}, input), 1));
  const BatchLayout& layout = batch.layout();
  std::vector<int32_t> last_tokens;
  for (int32_t t = 0; t < layout.size(); ++t) {
    if ((layout.positions[t] + 1) % ratio_ == 0) last_tokens.push_back(t);
  }
  // A group that a replay starts in lacks its first tokens, but its entry is cached and this one is dropped.
  const at::Tensor rows = GatherRows(pending.rows, last_tokens).clamp_min(0).flatten();
  const at::Tensor groups = pending.table.index_select(0, rows).unflatten(0, {std::ssize(last_tokens), ratio_});
  const std::vector<at::Tensor> halves = groups.chunk(2, 2);
  const at::Tensor &values = halves[0], &gates = halves[1];
  const at::Tensor shares = Pointwise(gates - gates.detach().amax(1, /*keepdim=*/true), Curve::kExp);
  return (SumAlong(values * shares, 1) / SumAlong(shares, 1)).squeeze(1);
}

Attention::Attention(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope)
    : config_(&config), global_(layer.ratio > 0) {
  const int hidden = config.hidden_size, size = config.head_size, all_heads = config.heads * size;
  const int group_size = all_heads / config.output_groups, all_groups = config.output_groups * config.output_rank;
  query_down_ = AddProjection(scope, "wq_a", config.query_rank, hidden);
  query_norm_ = scope.AddNorm("q_norm", config.query_rank, config.norm_epsilon);
  query_up_ = AddProjection(scope, "wq_b", all_heads, config.query_rank);
  key_value_ = AddProjection(scope, "wkv", size, hidden);
  key_value_norm_ = scope.AddNorm("kv_norm", size, config.norm_epsilon);
  sinks_ = scope.AddParameter("attn_sink", {config.heads}, {});
  output_groups_ = scope.AddParameter("wo_a.weight", {all_groups, group_size},
                                      {.deviation = 1 / std::sqrt(static_cast<float>(group_size))});
  output_ = AddProjection(scope, "wo_b", hidden, all_groups, kOutputGain);
  StreamSpec window = RoundedStream(size, kWindowKvFormat, exact);
  // A draft sees a whole window before its own tokens.
  window.window = config.window + (layer.draft ? 1 : 0);
  window.draft = layer.draft;
  window_stream_ = scope.AddStream(window);
  if (layer.kv_source) compressor_.emplace(config, layer.ratio, exact, scope);
  if (layer.index_source) indexer_.emplace(config, layer, exact, scope.Child("indexer").Steering());
}

at::Tensor Attention::operator()(const at::Tensor& input, const Rotation& rotation, TokenBatch& batch,
                                 GlobalState& state, Selecting selecting) const {
  const at::Tensor query_latent = query_norm_((*query_down_)(input));
  AttentionOperands operands = {
      .queries = Rotate((*query_up_)(query_latent).unflatten(1, {config_->heads, -1}), rotation),
      .sinks = sinks_->value,
      .sources = {AppendToWindow(input, rotation, batch)}};
  const IndexerInput index = {batch.layout(), input, query_latent, rotation, state.index_keys};
  if (indexer_ && selecting == Selecting::kAfresh) state.selection = indexer_->Select(index, state.pool);
  if (global_) operands.sources.push_back({state.entries.table, state.selection, state.entries.format});

  at::Tensor heads = SparseAttention(operands.queries, operands.sinks, operands.sources);
  if (indexer_ && batch.training().indexer_loss_weight > 0) {
    heads = indexer_->AttachLoss(heads, index, operands, batch.training());
  }
  // The values are the keys, and carry their rotation into the result.
  heads = Rotate(heads, rotation, Turn::kBack);
  return (*output_)(Multiply(heads.flatten(1), *output_groups_, config_->output_groups));
}

SelectedRows Attention::AppendToWindow(const at::Tensor& input, const Rotation& rotation, TokenBatch& batch) const {
  return batch.AppendToWindow(window_stream_, Rotate(key_value_norm_((*key_value_)(input)), rotation));
}

}  // namespace baton::v41
