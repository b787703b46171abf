// What the fused CPU kernels share on the tensor side.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstdint>

#include "model/kernels/device_kernels.h"
#include "model/kernels/parallel_for.h"

namespace baton {

// With emulated CUDA kernels installed, the CPU takes the paths that a GPU takes.
inline bool HasFusedKernel(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat && !KernelsFor(tensor).device;
}

// The elements of a contiguous tensor; null for an undefined one.
inline const float* In(const at::Tensor& tensor) { return tensor.defined() ? tensor.const_data_ptr<float>() : nullptr; }
inline float* Out(const at::Tensor& tensor) { return tensor.defined() ? tensor.mutable_data_ptr<float>() : nullptr; }

inline at::Tensor NewFloats(at::IntArrayRef shape) { return at::empty(shape, at::kFloat); }

// ParallelFor over items that each touch about `item_cost` floats. Work too small to repay waking a thread stays here.
inline void ForRanges(int64_t count, int64_t item_cost, absl::FunctionRef<void(int64_t, int64_t)> body) {
  constexpr int64_t kCostOfAPart = int64_t{1} << 17;
  ParallelFor(count, kCostOfAPart / std::max<int64_t>(item_cost, 1) + 1, body);
}

}  // namespace baton
