// The indexer picks, for each token, the global entries that it attends to.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "model/layers.h"
#include "model/token_batch.h"
#include "model/v41/config.h"

namespace baton::v41 {

// For each token, the blocks of entries that later indexers may pick from, ascending. Tokens that see no more than
// top_k entries have none, and take all their entries.
using CandidatePool = std::vector<std::vector<int32_t>>;

struct IndexerInput {
  const BatchLayout& layout;
  const at::Tensor& hidden;        // [T, d], normalised.
  const at::Tensor& query_latent;  // [T, query rank]
  const Rotation& rotation;
  const StreamView& keys;
  const StreamView& entries;
};

class Indexer {
 public:
  Indexer(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope);

  // The rows of `input.entries.table` for each token, as SelectedRows::rows. Builds or reads `pool` if the layer does.
  at::Tensor Select(const IndexerInput& input, CandidatePool& pool) const;

 private:
  // For each token that sees more than top_k entries, the best of them, ascending.
  std::vector<std::vector<int32_t>> Rank(const IndexerInput& input, CandidatePool& pool) const;
  std::vector<int32_t> BestEntries(std::span<const float> scores, std::vector<int32_t>& blocks) const;
  int Visible(int32_t position) const { return (position + 1) / layer_.ratio; }

  IndexerConfig config_;
  LayerConfig layer_;
  bool exact_;
  const Linear* queries_;
  const Linear* head_weights_;
};

}  // namespace baton::v41
