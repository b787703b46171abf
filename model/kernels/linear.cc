#include "model/kernels/linear.h"

#include <ATen/ops/linear.h>

namespace baton {

at::Tensor ApplyLinear(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias) {
  return at::linear(input, weight, bias);
}

}  // namespace baton
