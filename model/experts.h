// Mixtures of experts: choosing, recording and running them.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "model/facts.h"
#include "model/layers.h"

namespace baton {

// The experts of one forward pass.
class Routing {
 public:
  // `replay` is as in Model::Forward.
  Routing(const ModelFacts& facts, int64_t tokens, const at::Tensor& replay);

  // For each token, the replayed experts, or else those with the largest `preferences` [T, experts], in ascending
  // order. Returns [T, experts per token], int64, on the CPU.
  at::Tensor Choose(int moe_layer, const at::Tensor& preferences);

  const at::Tensor& record() const { return record_; }

 private:
  at::Tensor record_;
};

// For each token, the sum over its `chosen` experts of weight * expert(input). `weights` is shaped like `chosen`.
at::Tensor RunExperts(std::span<const GatedMlp> experts, const at::Tensor& input, const at::Tensor& chosen,
                      const at::Tensor& weights);

}  // namespace baton
