// Expert parallelism: rows travel to the ranks that hold their experts, and the results travel back.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "model/weights.h"

namespace baton {

// RunSortedRows for a group whose experts are on several ranks. All ranks call it together, with gradients on in all or
// in none, and their backward passes meet in the same way. `rows` may be empty.
at::Tensor ExchangeWithExperts(const ExpertGroup& group, std::span<const int64_t> loads, const at::Tensor& rows);

// For the ranks other than 0 of a model that is divided for serving: waits until rank 0 reaches an MoE layer, and runs
// this rank's experts of it.
void ServeExpertsOnce(const Weights& weights);

}  // namespace baton
