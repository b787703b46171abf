#pragma once

#include <ATen/core/Tensor.h>

namespace baton {

// input [N, in] x weight [out, in] transposed, plus bias [out] if it is defined. N may be 0. Differentiable, on any
// device. Every linear layer of every architecture goes through here.
at::Tensor ApplyLinear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {});

}  // namespace baton
