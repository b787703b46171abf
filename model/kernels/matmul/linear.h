#pragma once

#include <ATen/core/Tensor.h>

namespace baton {

class PackedMatrix;

// input [N, in] x weight [out, in] transposed, plus bias [out] if it is defined. N may be 0. Differentiable once, on
// any device. Every linear layer of every architecture goes through here.
//
// Float32 on the CPU uses our own kernel, and anything else at::linear. With the kernel, a row's result depends neither
// on the other rows nor on the number of threads, and the backward pass adds straight into a gradient that the weight
// already holds, without a temporary of the weight's size.
at::Tensor ApplyLinear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {});

// The same bits from a packed weight, on the CPU. Not differentiable. With several `groups` the input is
// [N, groups * in], and each of its equal parts meets only its own part of the weight's rows.
at::Tensor ApplyLinear(const at::Tensor& input, const PackedMatrix& weight, int groups = 1);

}  // namespace baton
