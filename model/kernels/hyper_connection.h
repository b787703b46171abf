// Manifold-constrained hyper-connections (mHC): each token carries n residual streams, which every sublayer reads and
// writes through learned mixtures. All are differentiable, fused for float32 on the CPU, and have a twin in twins.h.
#pragma once

#include <ATen/core/Tensor.h>

namespace baton {

struct MixOptions {
  int streams = 0;              // n
  int sinkhorn_iterations = 0;  // At least 1.
  float epsilon = 0;
};

struct StreamMix {
  at::Tensor pre;      // [T, n]: how the next sublayer reads the streams.
  at::Tensor post;     // [T, n]: how much of this sublayer's output each stream gets.
  at::Tensor combine;  // [T, n, n], from source to target stream. Nearly doubly stochastic.
};

// `projection` is [T, n (n + 2)], in the order pre, post, combine. It is multiplied by `scale` [3], one for each of the
// parts, and added to `base` [n (n + 2)].
StreamMix MixCoefficients(const at::Tensor& projection, const at::Tensor& scale, const at::Tensor& base,
                          const MixOptions& options);

// sum_i weights[t, i] * rows[t, i]: [T, n, d] and [T, n] give [T, d].
at::Tensor WeightedSum(const at::Tensor& rows, const at::Tensor& weights);

// Stream j becomes post[j] * update + sum_i combine[i, j] * streams[i]. `streams` is [T, n, d] and `update` [T, d].
at::Tensor UpdateStreams(const at::Tensor& streams, const at::Tensor& update, const StreamMix& mix);

}  // namespace baton
