// Each fused kernel in plain ATen: its test oracle, and its fallback on other devices. The contracts are the kernels'.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/kernels/hyper_connection.h"
#include "model/kernels/row_ops.h"
#include "model/kernels/sparse_attention.h"

namespace baton::twin {

at::Tensor RmsNorm(const at::Tensor& input, const at::Tensor& weight, float epsilon);
at::Tensor SwiGlu(const at::Tensor& gate, const at::Tensor& up, float limit);
at::Tensor Rotate(const at::Tensor& input, const Rotation& rotation, Turn turn);
at::Tensor RoundBlocks(const at::Tensor& input, const BlockFormat& format);

StreamMix MixCoefficients(const at::Tensor& projection, const at::Tensor& scale, const at::Tensor& base,
                          const MixOptions& options);
at::Tensor WeightedSum(const at::Tensor& rows, const at::Tensor& weights);
at::Tensor UpdateStreams(const at::Tensor& streams, const at::Tensor& update, const StreamMix& mix);

at::Tensor SparseAttention(const at::Tensor& queries, const at::Tensor& sinks,
                           const std::vector<SelectedRows>& sources);

}  // namespace baton::twin
