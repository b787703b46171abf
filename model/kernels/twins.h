// Each fused kernel in plain ATen: its test oracle, and its fallback on other devices. The contracts are the kernels'.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/kernels/hyper_connection.h"
#include "model/kernels/index_top_k.h"
#include "model/kernels/packed_rows.h"
#include "model/kernels/pointwise.h"
#include "model/kernels/row_ops.h"
#include "model/kernels/sparse_attention.h"

namespace baton::twin {

at::Tensor RmsNorm(const at::Tensor& input, const at::Tensor& weight, float epsilon);
at::Tensor SwiGlu(const at::Tensor& gate, const at::Tensor& up, float limit);
at::Tensor Rotate(const at::Tensor& input, const Rotation& rotation, Turn turn);
at::Tensor RoundBlocks(const at::Tensor& input, const BlockFormat& format);
at::Tensor PackRows(const at::Tensor& values, const BlockFormat& format);
at::Tensor Pointwise(const at::Tensor& input, Curve curve);
at::Tensor BestEntries(const IndexQueries& queries, const PagedRows& keys, const IndexRule& rule, at::Tensor& pool);

StreamMix MixCoefficients(const at::Tensor& projection, const at::Tensor& scale, const at::Tensor& base,
                          const MixOptions& options);
at::Tensor WeightedSum(const at::Tensor& rows, const at::Tensor& weights);
at::Tensor UpdateStreams(const at::Tensor& streams, const at::Tensor& update, const StreamMix& mix);

at::Tensor SparseAttention(const at::Tensor& queries, const at::Tensor& sinks,
                           const std::vector<SelectedRows>& sources);

// What SparseAttention multiplies each selected vector by: [T, heads, N], with the sources side by side.
at::Tensor SparseAttentionWeights(const at::Tensor& queries, const at::Tensor& sinks,
                                  const std::vector<SelectedRows>& sources);

}  // namespace baton::twin
