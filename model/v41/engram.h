// Engram: a table looked up by hashes of the last few tokens, whose value each stream takes as far as it agrees.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "model/layers.h"
#include "model/token_batch.h"
#include "model/v41/config.h"

namespace baton::v41 {

struct EngramVocabulary {
  std::vector<int32_t> ids;  // For each token of the model, its compressed id.
  int size = 0;
};

class Engram {
 public:
  // `config` must outlive it.
  Engram(const Config& config, const EngramConfig::Layer& layer, const Scope& scope);

  // `streams` and the result are [T, n, d]. It leaves alone the tokens of `in_image`, which is as in Pass.
  at::Tensor operator()(const at::Tensor& streams, const TokenBatch& batch, const at::Tensor& in_image,
                        const EngramVocabulary& vocabulary) const;

  int64_t table_size() const { return table_->size(); }

 private:
  std::vector<int32_t> TableRows(const TokenBatch& batch, const EngramVocabulary& vocabulary) const;

  const Config* config_;
  const EngramConfig::Layer* layer_;
  const Parameter* table_;
  const Linear* keys_and_value_;
  const Parameter* query_weight_;
  const Parameter* key_weight_;
};

}  // namespace baton::v41
