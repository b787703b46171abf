#include "model/kernels/twins.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <limits>

namespace baton::twin {
namespace {

// The largest power of two that is at most each of `values`, which are positive.
at::Tensor FloorToPowerOfTwo(const at::Tensor& values) { return values / (2 * std::get<0>(values.frexp())); }

at::Tensor RoundTo(const Minifloat& format, const at::Tensor& values) {
  const at::Tensor clamped = values.clamp(-format.largest, format.largest);
  const at::Tensor step =
      FloorToPowerOfTwo(clamped.abs().clamp_min(format.smallest_normal)) / (1 << format.mantissa_bits);
  return (clamped / step).round() * step;
}

}  // namespace

at::Tensor RmsNorm(const at::Tensor& input, const at::Tensor& weight, float epsilon) {
  const at::Tensor unit = input * (input.square().mean(-1, /*keepdim=*/true) + epsilon).rsqrt();
  return weight.defined() ? unit * weight : unit;
}

at::Tensor SwiGlu(const at::Tensor& gate, const at::Tensor& up, float limit) {
  if (std::isinf(limit)) return at::silu(gate) * up;
  return at::silu(gate.clamp_max(limit)) * up.clamp(-limit, limit);
}

at::Tensor Rotate(const at::Tensor& input, const Rotation& rotation, Turn turn) {
  if (input.dim() == 2) return twin::Rotate(input.unsqueeze(1), rotation, turn).squeeze(1);
  const int64_t pairs = rotation.cos.size(1), fixed = input.size(2) - 2 * pairs;
  const at::Tensor cos = rotation.cos.unsqueeze(1);
  const at::Tensor sin = (turn == Turn::kForward ? rotation.sin : -rotation.sin).unsqueeze(1);
  const at::Tensor turning = input.narrow(2, fixed, 2 * pairs);
  const int64_t pair_dim = rotation.adjacent_pairs ? 3 : 2;
  const at::Tensor paired =
      rotation.adjacent_pairs ? turning.unflatten(2, {pairs, 2}) : turning.unflatten(2, {2, pairs});
  const at::Tensor a = paired.select(pair_dim, 0), b = paired.select(pair_dim, 1);
  const at::Tensor turned = at::stack({a * cos - b * sin, a * sin + b * cos}, pair_dim).flatten(2);
  return at::cat({input.narrow(2, 0, fixed), turned}, 2);
}

at::Tensor RoundBlocks(const at::Tensor& input, const BlockFormat& format) {
  const int64_t size = input.size(-1), count = (size + format.block - 1) / format.block;
  const at::Tensor blocks =
      at::constant_pad_nd(input.detach(), {0, count * format.block - size}).unflatten(-1, {count, format.block});
  const at::Tensor ratio =
      blocks.abs().amax(-1, /*keepdim=*/true).clamp_min(format.least_peak) / format.element.largest;
  const at::Tensor below = FloorToPowerOfTwo(ratio);
  const at::Tensor scale = format.power_of_two_scale ? below.where(below == ratio, 2 * below) : RoundTo(kE4M3, ratio);
  const at::Tensor rounded = (scale * RoundTo(format.element, blocks / scale)).flatten(-2).narrow(-1, 0, size);
  return rounded + (input - input.detach());
}

StreamMix MixCoefficients(const at::Tensor& projection, const at::Tensor& scale, const at::Tensor& base,
                          const MixOptions& options) {
  const int64_t n = options.streams;
  const auto logits = [&](int64_t part, int64_t size) {
    return projection.narrow(1, part * n, size) * scale[part] + base.narrow(0, part * n, size);
  };
  at::Tensor combine = logits(2, n * n).unflatten(1, {n, n}).softmax(2) + options.epsilon;
  for (int step = 1; step < 2 * options.sinkhorn_iterations; ++step) {
    combine = combine / (combine.sum(step % 2 == 0 ? 2 : 1, /*keepdim=*/true) + options.epsilon);
  }
  return {.pre = logits(0, n).sigmoid() + options.epsilon, .post = 2 * logits(1, n).sigmoid(), .combine = combine};
}

at::Tensor WeightedSum(const at::Tensor& rows, const at::Tensor& weights) {
  return weights.unsqueeze(1).bmm(rows).squeeze(1);
}

at::Tensor UpdateStreams(const at::Tensor& streams, const at::Tensor& update, const StreamMix& mix) {
  return mix.post.unsqueeze(2) * update.unsqueeze(1) + mix.combine.transpose(1, 2).bmm(streams);
}

at::Tensor SparseAttention(const at::Tensor& queries, const at::Tensor& sinks,
                           const std::vector<SelectedRows>& sources) {
  const int64_t tokens = queries.size(0), heads = queries.size(1), size = queries.size(2);
  std::vector<at::Tensor> gathered, unused;
  for (const SelectedRows& source : sources) {
    if (source.table.size(0) == 0) continue;
    unused.push_back(source.rows < 0);
    const at::Tensor vectors = source.table.index_select(0, source.rows.clamp_min(0).flatten());
    gathered.push_back(vectors.view({tokens, source.rows.size(1), size}).masked_fill(unused.back().unsqueeze(2), 0));
  }
  const at::Tensor vectors = at::cat(gathered, 1);  // [T, N, D]
  const at::Tensor scores = (queries.bmm(vectors.transpose(1, 2)) / std::sqrt(size))
                                .masked_fill(at::cat(unused, 1).unsqueeze(1), -std::numeric_limits<float>::infinity());
  const at::Tensor weights = at::cat({scores, sinks.view({1, heads, 1}).expand({tokens, heads, 1})}, 2).softmax(2);
  return weights.narrow(2, 0, vectors.size(1)).bmm(vectors);
}

}  // namespace baton::twin
