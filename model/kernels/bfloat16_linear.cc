#include "model/kernels/bfloat16_linear.h"

#include <ATen/ops/mm.h>

#include "model/kernels/custom_gradient.h"

namespace baton {
namespace {

// Only CUDA has a product from bfloat16 to float32. Widening first is the same arithmetic.
at::Tensor WideProduct(const at::Tensor& a, const at::Tensor& b) {
  return a.is_cuda() && a.numel() > 0 ? at::mm(a, b, at::kFloat) : a.to(at::kFloat).mm(b.to(at::kFloat));
}

}  // namespace

at::Tensor Bfloat16Linear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& rounded) {
  const at::Tensor narrow = input.detach().to(at::kBFloat16);
  at::Tensor output = WideProduct(narrow, rounded.t());
  AttachGradient({input, weight}, {output}, {weight.requires_grad() ? narrow : at::Tensor(), rounded},
                 [for_input = input.requires_grad()](const Tensors& saved, const Tensors& gradients) {
                   const at::Tensor gradient = gradients[0].to(at::kBFloat16);
                   return Tensors{for_input ? WideProduct(gradient, saved[1]) : at::Tensor(),
                                  saved[0].defined() ? WideProduct(gradient.t(), saved[0]) : at::Tensor()};
                 });
  return output;
}

}  // namespace baton
