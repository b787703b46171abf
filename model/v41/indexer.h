// The indexer picks, for each token, the global entries that it attends to.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/kernels/index_top_k.h"
#include "model/layers.h"
#include "model/token_batch.h"
#include "model/v41/config.h"

namespace baton::v41 {

struct IndexerInput {
  const BatchLayout& layout;
  const at::Tensor& hidden;        // [T, d], normalised.
  const at::Tensor& query_latent;  // [T, query rank]
  const Rotation& rotation;
  const PagedRows& keys;
};

// The operands of a layer's SparseAttention. The last source is the indexer's selection.
struct AttentionOperands {
  at::Tensor queries;
  at::Tensor sinks;
  std::vector<SelectedRows> sources;
};

class Indexer {
 public:
  Indexer(const Config& config, const LayerConfig& layer, bool exact, const Scope& scope);

  // Each token's rows of the keys' table, as SelectedRows::rows. `pool` is as in BestEntries.
  at::Tensor Select(const IndexerInput& input, at::Tensor& pool) const;

  // Returns a copy of `carrier` whose backward pass also trains the indexer, as TrainingOptions says. Its loss for a
  // token is the KL divergence from the attention that the selected entries got, summed over the heads and normalised,
  // to the softmax of their index scores. No gradient of it reaches the rest of the model.
  at::Tensor AttachLoss(const at::Tensor& carrier, const IndexerInput& input, const AttentionOperands& attention,
                        const TrainingOptions& options) const;

 private:
  IndexQueries MakeQueries(const IndexerInput& input) const;

  int heads_;
  int ratio_;
  IndexRule rule_;
  bool exact_;
  const Linear* queries_;
  const Linear* head_weights_;
};

}  // namespace baton::v41
