#pragma once

#include <ATen/core/Tensor.h>

namespace baton {

// input [N, in] x weight [out, in] transposed, where `rounded` is the weight in bfloat16. The input, the result and the
// gradients are float32. In all three products the operands are rounded to bfloat16 and the sums are not.
// Differentiable once, on any device.
at::Tensor Bfloat16Linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& rounded);

}  // namespace baton
