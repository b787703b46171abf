// Choosing experts, and recording the choice.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "model/facts.h"

namespace baton {

// The experts of one forward pass. Copies share the record, so a layer that runs again makes the same choices.
class Routing {
 public:
  // `replay` is as in Model::Forward.
  Routing(const ModelFacts& facts, int64_t tokens, const at::Tensor& replay);

  // For layers that see only these tokens. `rows` must outlive the result. The others' experts there stay as they are.
  Routing ForRows(std::span<const int32_t> rows) const;

  // For each token, the replayed experts, or else those with the largest `preferences` [T, experts], in ascending
  // order. Returns [T, experts per token], int64, on the CPU.
  at::Tensor Choose(int moe_layer, const at::Tensor& preferences) const;

  const at::Tensor& record() const { return record_; }

 private:
  at::Tensor record_;
  std::span<const int32_t> rows_;  // Empty: all.
};

}  // namespace baton
