#include "model/v41/engram.h"

#include <ATen/TensorOperators.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/kernels/pointwise.h"
#include "model/v41/ngram_hash.h"
#include "model/v41/projection.h"

namespace baton::v41 {

Engram::Engram(const Config& config, const EngramConfig::Layer& layer, const Scope& scope)
    : config_(&config), layer_(&layer) {
  const int64_t rows = std::accumulate(layer.primes.begin(), layer.primes.end(), int64_t{0});
  const int64_t n = config.streams, hidden = config.hidden_size, width = config.engram.head_size;
  table_ = scope.AddParameter("embed.weight", {rows, width}, {.deviation = 0.02});
  keys_and_value_ = AddProjection(scope, "wkv", (n + 1) * hidden, std::ssize(layer.primes) * width);
  query_weight_ = scope.AddParameter("q_weight", {n, hidden}, {.mean = 1});
  key_weight_ = scope.AddParameter("k_weight", {n, hidden}, {.mean = 1});
}

at::Tensor Engram::operator()(const at::Tensor& streams, const TokenBatch& batch, const at::Tensor& in_image,
                              const EngramVocabulary& vocabulary) const {
  const int64_t tokens = streams.size(0), n = streams.size(1), hidden = streams.size(2);
  const at::Tensor memory = Lookup(*table_, TableRows(batch, vocabulary)).view({tokens, -1});
  const std::vector<at::Tensor> parts =
      (*keys_and_value_)(memory).unflatten(1, {n + 1, hidden}).split_with_sizes({n, 1}, 1);
  const at::Tensor &keys = parts[0], &value = parts[1];

  const float epsilon = config_->norm_epsilon;
  const at::Tensor weight = query_weight_->value * key_weight_->value / std::sqrt(hidden);
  const at::Tensor agreement = SumAlong(RmsNorm(streams, {}, epsilon) * RmsNorm(keys, {}, epsilon) * weight, 2);
  const at::Tensor gate = Pointwise(agreement, Curve::kSigmoidOfRoot);
  return streams + (in_image.defined() ? gate.masked_fill(in_image.unsqueeze(2), 0) : gate) * value;
}

std::vector<int32_t> Engram::TableRows(const TokenBatch& batch, const EngramVocabulary& vocabulary) const {
  const BatchLayout& layout = batch.layout();
  const EngramConfig& engram = config_->engram;
  const std::vector<uint64_t> multipliers = HashMultipliers(layer_->id, engram.max_ngram, vocabulary.size);
  std::vector<int32_t> history(engram.max_ngram), rows;
  rows.reserve(layout.size() * layer_->primes.size());
  for (int64_t row = 0; row < layout.size(); ++row) {
    // The history ends at the sequence's start, or at an image.
    std::ranges::fill(history, vocabulary.ids[engram.pad_token]);
    for (int distance = 0; distance < std::min(engram.max_ngram, layout.positions[row] + 1); ++distance) {
      const int32_t token = distance == 0 ? layout.tokens[row] : batch.TokenBefore(row, distance);
      if (IsInImage(token)) break;
      history[distance] = vocabulary.ids[token];
    }
    AppendTableRows(history, multipliers, layer_->primes, rows);
  }
  return rows;
}

}  // namespace baton::v41
