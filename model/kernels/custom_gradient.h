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

// Activation checkpointing. `outputs` are new tensors that `compute` gave for `inputs` while gradients were off. This
// makes them differentiable at the price of keeping only the inputs: the backward pass calls `compute` again, and
// differentiates that. Parameters that it uses get their gradients too. Inputs may be undefined. Does nothing while
// gradients are off.
void AttachRecomputation(const Tensors& inputs, const Tensors& outputs, std::function<Tensors(const Tensors&)> compute);

// Calls `compute` on detached copies of `inputs`, which may be undefined, with gradients on. Returns the gradients of
// those that require one, given those of its results.
Tensors Differentiate(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& compute,
                      const Tensors& output_gradients);

}  // namespace baton
