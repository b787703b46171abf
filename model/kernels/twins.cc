#include "model/kernels/twins.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <limits>

namespace baton::twin {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The largest power of two that is at most each of `values`, which are positive.
at::Tensor FloorToPowerOfTwo(const at::Tensor& values) { return values / (2 * std::get<0>(values.frexp())); }

at::Tensor RoundTo(const Minifloat& format, const at::Tensor& values) {
  const at::Tensor clamped = values.clamp(-format.largest, format.largest);
  const at::Tensor step =
      FloorToPowerOfTwo(clamped.abs().clamp_min(format.smallest_normal)) / (1 << format.mantissa_bits);
  return (clamped / step).round() * step;
}

struct ScaledBlocks {
  at::Tensor scales;    // [..., blocks, 1]
  at::Tensor elements;  // [..., blocks, block], with zeros after the end.
};

ScaledBlocks ScaleBlocks(const at::Tensor& input, const BlockFormat& format) {
  const int64_t size = input.size(-1), count = (size + format.block - 1) / format.block;
  const at::Tensor blocks =
      at::constant_pad_nd(input.detach(), {0, count * format.block - size}).unflatten(-1, {count, format.block});
  // CUDA divides by a plain number by multiplying with its inverse, and a last bit here can double the scale.
  const at::Tensor ratio = blocks.abs().amax(-1, /*keepdim=*/true).clamp_min(format.least_peak) /
                           blocks.new_full({1}, format.element.largest);
  const at::Tensor below = FloorToPowerOfTwo(ratio);
  const at::Tensor scale = format.power_of_two_scale ? below.where(below == ratio, 2 * below) : RoundTo(kE4M3, ratio);
  return {.scales = scale, .elements = RoundTo(format.element, blocks / scale)};
}

// The codes of `magnitudes`, found among the values of the first `codes` codes.
template <typename Decode>
at::Tensor EncodeBySearch(const at::Tensor& magnitudes, int codes, const Decode& decode) {
  std::vector<float> values(codes);
  for (int code = 0; code < codes; ++code) values[code] = decode(code);
  return at::searchsorted(at::tensor(values).to(magnitudes.device()), magnitudes.contiguous());
}

// The places of the `count` best of `scores` [N], ascending.
at::Tensor BestPlaces(const at::Tensor& scores, int64_t count) {
  return std::get<0>(scores.argsort(/*stable=*/true, 0, /*descending=*/true).slice(0, 0, count).sort());
}

// [T, N, D]: the vectors that `sources` select for each token. Where they select none, zeros and `unused`.
at::Tensor GatherSelected(const std::vector<SelectedRows>& sources, const at::Tensor& queries, at::Tensor& unused) {
  const int64_t tokens = queries.size(0), size = queries.size(2);
  std::vector<at::Tensor> gathered, masks;
  for (const SelectedRows& source : sources) {
    masks.push_back(source.rows < 0);
    at::Tensor vectors = source.table.size(0) == 0 ? source.table.new_zeros({source.rows.numel(), source.table.size(1)})
                                                   : source.table.index_select(0, source.rows.clamp_min(0).flatten());
    if (source.format != nullptr) vectors = UnpackRows(vectors, *source.format, size).to(queries.dtype());
    gathered.push_back(vectors.view({tokens, source.rows.size(1), size}).masked_fill(masks.back().unsqueeze(2), 0));
  }
  unused = at::cat(masks, 1);
  return at::cat(gathered, 1);
}

at::Tensor WeighSelected(const at::Tensor& queries, const at::Tensor& sinks, const at::Tensor& vectors,
                         const at::Tensor& unused) {
  const int64_t tokens = queries.size(0), heads = queries.size(1), size = queries.size(2);
  const at::Tensor scores =
      (queries.bmm(vectors.transpose(1, 2)) / std::sqrt(size)).masked_fill(unused.unsqueeze(1), -kInfinity);
  const at::Tensor weights = at::cat({scores, sinks.view({1, heads, 1}).expand({tokens, heads, 1})}, 2).softmax(2);
  return weights.narrow(2, 0, vectors.size(1));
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
  const ScaledBlocks blocks = ScaleBlocks(input, format);
  return (blocks.scales * blocks.elements).flatten(-2).narrow(-1, 0, input.size(-1)) + (input - input.detach());
}

at::Tensor PackRows(const at::Tensor& values, const BlockFormat& format) {
  const ScaledBlocks blocks = ScaleBlocks(values.to(at::kFloat), format);
  const at::Tensor broken = blocks.elements.isnan().any(2, /*keepdim=*/true) |
                            at::constant_pad_nd(values.isinf(), {0, -values.size(1) & (format.block - 1)})
                                .view_as(blocks.elements)
                                .any(2, /*keepdim=*/true);
  const at::Tensor elements = blocks.elements.masked_fill(broken, 0).flatten(1);
  const int sign = 1 << (format.element_bits - 1), magnitudes = std::min(sign, 0x7f);
  at::Tensor codes =
      EncodeBySearch(elements.abs(), magnitudes, [&](uint8_t code) { return format.DecodeElement(code); }) +
      (elements < 0) * sign;
  if (format.element_bits == 4) codes = codes.slice(1, 0, {}, 2) + codes.slice(1, 1, {}, 2) * 16;
  const at::Tensor scales = EncodeBySearch(blocks.scales, format.power_of_two_scale ? 0xff : 0x7f,
                                           [&](uint8_t code) { return format.DecodeScale(code); });
  return at::cat(
             {codes.slice(1, 0, format.ElementBytes(values.size(1))), scales.masked_fill(broken, kNanScale).flatten(1)},
             1)
      .to(at::kByte);
}

at::Tensor Pointwise(const at::Tensor& input, Curve curve) {
  if (curve == Curve::kExp) return input.exp();
  if (curve == Curve::kRootOfSoftplus) return at::softplus(input.clamp_min(kLeastSoftplusInput)).sqrt();
  const at::Tensor root = input.abs().clamp_min(kLeastUnderRoot).sqrt();
  return root.where(input >= 0, -root).sigmoid();
}

at::Tensor BestEntries(const IndexQueries& queries, const PagedRows& keys, const IndexRule& rule, at::Tensor& pool) {
  const int64_t tokens = std::ssize(queries.visible);
  const at::TensorOptions integers = keys.table.options().dtype(at::kInt);
  at::Tensor best = at::full({tokens, rule.top_k}, -1, integers);
  if (rule.pool == IndexRule::Pool::kBuilds) pool = at::full({tokens, rule.pool_blocks}, -1, integers);
  for (int64_t t = 0; t < tokens; ++t) {
    const int visible = queries.visible[t];
    std::vector<int32_t> rows(visible);
    keys.Locate(queries.sequences[t], 0, rows);
    at::Tensor entries = at::arange(visible, integers);
    if (rule.pool == IndexRule::Pool::kUses && rule.Limits(visible)) {
      entries = (pool[t].unsqueeze(1) * rule.block_size + at::arange(rule.block_size, integers)).flatten();
      entries = entries.masked_select(entries < visible);
    }
    at::Tensor vectors = keys.table.index_select(0, at::tensor(rows, integers).index_select(0, entries));
    if (keys.format != nullptr) vectors = UnpackRows(vectors, *keys.format, queries.vectors.size(2));
    at::Tensor scores =
        queries.head_weights[t].matmul(queries.vectors[t].matmul(vectors.to(queries.vectors.dtype()).t()).relu());
    scores = scores.masked_fill(scores.isnan(), -kInfinity);
    best[t].slice(0, 0, entries.size(0)).copy_(entries.index_select(0, BestPlaces(scores, rule.top_k)));
    if (rule.pool != IndexRule::Pool::kBuilds || !rule.Limits(visible)) continue;
    const int newest = rule.BlocksOf(visible) - 1;
    const at::Tensor peaks = scores.slice(0, 0, newest * rule.block_size).view({newest, rule.block_size}).amax(1);
    pool[t].fill_(newest).slice(0, 0, -1).copy_(BestPlaces(peaks, rule.pool_blocks - 1));
  }
  return best;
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
  at::Tensor unused;
  const at::Tensor vectors = GatherSelected(sources, queries, unused);
  return WeighSelected(queries, sinks, vectors, unused).bmm(vectors);
}

at::Tensor SparseAttentionWeights(const at::Tensor& queries, const at::Tensor& sinks,
                                  const std::vector<SelectedRows>& sources) {
  at::Tensor unused;
  const at::Tensor vectors = GatherSelected(sources, queries, unused);
  return WeighSelected(queries, sinks, vectors, unused);
}

}  // namespace baton::twin
