// Choosing experts, and recording the choice.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "model/facts.h"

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

}  // namespace baton
