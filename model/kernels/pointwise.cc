#include "model/kernels/pointwise.h"

#include <ATen/TensorOperators.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/fused.h"
#include "model/kernels/twins.h"

namespace baton {
namespace {

float Logistic(float x) { return 1 / (1 + std::exp(-x)); }

float ValueOf(Curve curve, float x) {
  if (curve == Curve::kExp) return std::exp(x);
  if (curve == Curve::kRootOfSoftplus) {
    return std::sqrt(x > 20 ? x : std::log1p(std::exp(std::max(x, kLeastSoftplusInput))));
  }
  const float root = std::sqrt(std::max(std::abs(x), kLeastUnderRoot));
  return Logistic(x >= 0 ? root : -root);
}

float SlopeOf(Curve curve, float x, float value) {
  if (curve == Curve::kExp) return value;
  if (curve == Curve::kRootOfSoftplus) return x < kLeastSoftplusInput ? 0 : Logistic(x) / (2 * value);
  return std::abs(x) < kLeastUnderRoot ? 0 : value * (1 - value) / (2 * std::sqrt(std::abs(x)));
}

}  // namespace

at::Tensor Pointwise(const at::Tensor& input, Curve curve) {
  if (!HasFusedKernel(input)) return twin::Pointwise(input, curve);
  const at::Tensor dense = input.contiguous(),
                   slopes = NeedsGradient({dense}) ? NewFloats(dense.sizes()) : at::Tensor();
  at::Tensor output = NewFloats(dense.sizes());
  const float* x = In(dense);
  float *y = Out(output), *slope = Out(slopes);
  ForRanges(dense.numel(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      y[i] = ValueOf(curve, x[i]);
      if (slope != nullptr) slope[i] = SlopeOf(curve, x[i], y[i]);
    }
  });
  AttachGradient({dense}, {output}, {slopes},
                 [](const Tensors& saved, const Tensors& gradients) { return Tensors{saved[0] * gradients[0]}; });
  return output;
}

at::Tensor SumAlong(const at::Tensor& input, int64_t dimension) {
  if (!HasFusedKernel(input)) return input.sum(dimension, /*keepdim=*/true);
  const at::Tensor dense = input.contiguous();
  const std::vector<int64_t> whole = dense.sizes().vec();
  std::vector<int64_t> shape = whole;
  shape[dimension] = 1;
  const int64_t terms = whole[dimension], inner = c10::multiply_integers(dense.sizes().slice(dimension + 1));
  at::Tensor output = NewFloats(shape);
  const float* x = In(dense);
  float* y = Out(output);
  ForRanges(output.numel(), 4 * terms, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const float* line = x + i / inner * terms * inner + i % inner;
      float sum = 0;
      for (int64_t term = 0; term < terms; ++term) sum += line[term * inner];
      y[i] = sum;
    }
  });
  AttachGradient({dense}, {output}, {},
                 [whole](const Tensors&, const Tensors& gradients) { return Tensors{gradients[0].expand(whole)}; });
  return output;
}

}  // namespace baton
