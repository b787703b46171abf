#include "model/v41/attention.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "model/kernels/sparse_attention.h"
#include "model/v41/entries.h"
#include "model/v41/projection.h"

namespace baton::v41 {
namespace {

at::Tensor Round(const at::Tensor& values, const BlockFormat& format, bool exact) {
  return exact ? values : RoundBlocks(values, format);
}

SelectedRows WindowRows(const StreamView& view, const BatchLayout& layout, int window) {
  const int width = std::min(window, std::ranges::max(layout.positions) + 1);
  std::vector<int32_t> rows(layout.size() * width, -1);
  for (int64_t t = 0; t < layout.size(); ++t) {
    const int seen = layout.positions[t] + 1, count = std::min(width, seen);
    LocateEntries(view, layout.sequences[t], seen - count, std::span(rows).subspan(t * width, count));
  }
  return {.table = view.table, .rows = IndexTensor(rows, view.table.device()).view({layout.size(), width})};
}

}  // namespace

Compressor::Compressor(const Config& config, int ratio, bool exact, const Scope& attention)
    : ratio_(ratio), exact_(exact), frequencies_(RopeFrequencies(config.global_rope, config.rope_size)) {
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
  entry_stream_ =
      scope.AddStream({.width = size, .tokens_per_entry = ratio, .native_bytes = kGlobalKvFormat.Bytes(size)});
  key_stream_ =
      scope.AddStream({.width = key_size, .tokens_per_entry = ratio, .native_bytes = kIndexFormat.Bytes(key_size)});
}

void Compressor::Append(const at::Tensor& input, TokenBatch& batch, GlobalState& state) const {
  std::vector<int32_t> first_positions;
  for (const int32_t position : batch.layout().positions) {
    if ((position + 1) % ratio_ == 0) first_positions.push_back(position + 1 - ratio_);
  }
  const Rotation rotation = MakeRotation(first_positions, frequencies_, /*adjacent_pairs=*/true, 1, input.device());
  const at::Tensor latent = norm_(ratio_ > 1 ? Pool(input, batch) : (*value_)(input));
  state.entries = batch.Append(entry_stream_, Round(Rotate(latent, rotation), kGlobalKvFormat, exact_));
  const at::Tensor keys = Rotate(index_norm_((*index_key_)(latent.detach())), rotation);
  state.index_keys = batch.Append(key_stream_, Round(keys, kIndexFormat, exact_));
}

at::Tensor Compressor::Pool(const at::Tensor& input, TokenBatch& batch) const {
  const StreamView pending = batch.Append(pending_stream_, at::cat({(*value_)(input), (*gate_)(input)}, 1));
  const BatchLayout& layout = batch.layout();
  std::vector<int32_t> rows;
  for (int64_t t = 0; t < layout.size(); ++t) {
    const int seen = layout.positions[t] + 1;
    if (seen % ratio_ != 0) continue;
    rows.resize(rows.size() + ratio_);
    LocateEntries(pending, layout.sequences[t], seen - ratio_, std::span(rows).last(ratio_));
  }
  const at::Tensor groups = GatherRows(pending.table, rows).unflatten(0, {std::ssize(rows) / ratio_, ratio_});
  const std::vector<at::Tensor> values_and_gates = groups.chunk(2, 2);
  return (values_and_gates[0] * values_and_gates[1].softmax(1)).sum(1);
}

Attention::Attention(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope)
    : config_(&config), global_(layer.ratio > 0), exact_(exact) {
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
  window_stream_ =
      scope.AddStream({.width = size, .window = config.window, .native_bytes = kWindowKvFormat.Bytes(size)});
  if (layer.kv_source) compressor_.emplace(config, layer.ratio, exact, scope);
  if (layer.index_source) indexer_.emplace(config, layer, exact, scope.Child("indexer").Steering());
}

at::Tensor Attention::operator()(const at::Tensor& input, const Rotation& rotation, TokenBatch& batch,
                                 GlobalState& state) const {
  const at::Tensor query_latent = query_norm_((*query_down_)(input));
  const at::Tensor queries = Rotate((*query_up_)(query_latent).unflatten(1, {config_->heads, -1}), rotation);
  const at::Tensor own = Round(Rotate(key_value_norm_((*key_value_)(input)), rotation), kWindowKvFormat, exact_);
  std::vector<SelectedRows> sources = {WindowRows(batch.Append(window_stream_, own), batch.layout(), config_->window)};

  if (compressor_) compressor_->Append(input, batch, state);
  if (indexer_) {
    state.selection = indexer_->Select({.layout = batch.layout(),
                                        .hidden = input,
                                        .query_latent = query_latent,
                                        .rotation = rotation,
                                        .keys = state.index_keys,
                                        .entries = state.entries},
                                       state.pool);
  }
  if (global_) sources.push_back({.table = state.entries.table, .rows = state.selection});

  // The values are the keys, and carry their rotation into the result.
  const at::Tensor heads = Rotate(SparseAttention(queries, sinks_->value, sources), rotation, Turn::kBack);
  return (*output_)(Multiply(heads.flatten(1), *output_groups_, config_->output_groups));
}

}  // namespace baton::v41
