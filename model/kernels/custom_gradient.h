// Operations with a hand-written backward pass, without the compile time of LibTorch's autograd headers.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

namespace baton {

using Tensors = std::vector<at::Tensor>;

// From the saved tensors and the contiguous gradient of each output, to the gradient of each input (undefined: none).
// It must capture no output of the forward pass, or the graph would own itself.
using BackwardFunction = std::function<Tensors(const Tensors& saved, const Tensors& output_gradients)>;

// Whether gradients are enabled and some input requires one.
bool NeedsGradient(const Tensors& inputs);

// Whether `tensor` is a parameter with a contiguous gradient already. A backward pass may then add to that in place and
// return none, which saves a temporary of the parameter's size.
bool HoldsGradient(const at::Tensor& tensor);

// Makes `outputs`, new tensors that were computed from `inputs` outside autograd, differentiable once by `backward`.
// `saved` may hold inputs, outputs and anything else, and is freed by the backward pass. Does nothing unless
// NeedsGradient(inputs).
void AttachGradient(const Tensors& inputs, const Tensors& outputs, const Tensors& saved, BackwardFunction backward);

}  // namespace baton
