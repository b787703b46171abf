// Running the experts that a router chose.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "model/layers.h"

namespace baton {

// For each token, the sum over its `chosen` experts of weight * expert(input). `weights` is shaped like `chosen`.
at::Tensor RunExperts(std::span<const GatedMlp> experts, const at::Tensor& input, const at::Tensor& chosen,
                      const at::Tensor& weights);

}  // namespace baton
