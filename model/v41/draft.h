// DSpark: small stages that guess a block of tokens at once, from what the backbone's last layers saw.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/drafter.h"
#include "model/layers.h"
#include "model/v41/config.h"
#include "model/v41/layer.h"

namespace baton::v41 {

class DraftStages final : public Drafter {
 public:
  // `config`, `embedding` and `head` are the backbone's, and must outlive it.
  DraftStages(const Config& config, bool exact_kv, const Parameter& embedding, const Linear& head, const Scope& root);

  // Writes the stages' windows. `targets` is [T, d] for each target layer: the mean of the streams that entered it.
  void Observe(const std::vector<at::Tensor>& targets, const Pass& pass) const;

  void Propose(TokenBatch& batch, Chooser choose) const override;

 private:
  const Config* config_;
  const Parameter* embedding_;
  const Linear* head_;
  const Linear* target_projection_;
  Norm target_norm_;
  std::vector<Layer> stages_;
  Norm norm_;
  const Parameter* markov_embedding_;
  const Linear* markov_head_;
  const Linear* confidence_;
};

}  // namespace baton::v41
