// Small differentiable operations whose result for an element does not depend on where in a tensor it stands. ATen's
// own round differently at a tensor's end and between threads. Anything but float32 on the CPU goes to a twin in
// twins.h.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace baton {

enum class Curve {
  kExp,
  kRootOfSoftplus,  // sqrt(ln(1 + e^x))
  kSigmoidOfRoot,   // sigmoid(sign(x) sqrt(max(|x|, kLeastUnderRoot))), where 0 is positive.
};

inline constexpr float kLeastUnderRoot = 1e-6;
// Below this softplus would underflow, and the root's slope be infinite.
inline constexpr float kLeastSoftplusInput = -80;

at::Tensor Pointwise(const at::Tensor& input, Curve curve);

// Adds up `dimension`, which is not empty, in order. It stays, with the size 1.
at::Tensor SumAlong(const at::Tensor& input, int64_t dimension);

}  // namespace baton
