#include "model/kernels/row_ops.h"

#include <algorithm>
#include <cmath>

#include "model/kernels/custom_gradient.h"
#include "model/kernels/fused.h"
#include "model/kernels/highway_targets.h"
#include "model/kernels/twins.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/row_ops.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

// Returns 1 / rms.
float NormRow(const float* x, const float* weight, int64_t size, float epsilon, float* y) {
  const float inverse = 1 / std::sqrt(Dot(x, x, size) / static_cast<float>(size) + epsilon);
  ForSlices(size, [&](auto slice) HWY_ATTR {
    const Vector unit = hn::Mul(slice.Load(x), Splat(inverse));
    slice.Store(weight != nullptr ? hn::Mul(unit, slice.Load(weight)) : unit, y);
  });
  return inverse;
}

// Adds to `dweight` unless it is null.
void NormRowBackward(const float* x, const float* weight, float inverse, const float* dy, int64_t size, float* dx,
                     float* dweight) {
  Vector along = Splat(0);
  ForSlices(size, [&](auto slice) HWY_ATTR {
    const Vector unit = hn::Mul(slice.Load(x), Splat(inverse));
    const Vector dunit = weight != nullptr ? hn::Mul(slice.Load(dy), slice.Load(weight)) : slice.Load(dy);
    if (dweight != nullptr) slice.Store(hn::MulAdd(slice.Load(dy), unit, slice.Load(dweight)), dweight);
    along = hn::MulAdd(dunit, unit, along);
    slice.Store(dunit, dx);
  });
  const Vector radial = Splat(hn::ReduceSum(Floats(), along) / static_cast<float>(size) * inverse);
  ForSlices(size, [&](auto slice) HWY_ATTR {
    slice.Store(hn::Mul(hn::NegMulAdd(radial, slice.Load(x), slice.Load(dx)), Splat(inverse)), dx);
  });
}

// Unlike hn::Min, this keeps a NaN.
HWY_INLINE Vector AtMost(Vector x, float limit) { return hn::IfThenElse(hn::Gt(x, Splat(limit)), Splat(limit), x); }
HWY_INLINE Vector Within(Vector x, float limit) { return hn::CopySignToAbs(AtMost(hn::Abs(x), limit), x); }

void SwiGluSpan(const float* gate, const float* up, int64_t size, float limit, float* y) {
  ForSlices(size, [&](auto slice) HWY_ATTR {
    const Vector g = AtMost(slice.Load(gate), limit);
    slice.Store(hn::Mul(hn::Mul(g, Sigmoid(g)), Within(slice.Load(up), limit)), y);
  });
}

void SwiGluSpanBackward(const float* gate, const float* up, const float* dy, int64_t size, float limit, float* dgate,
                        float* dup) {
  ForSlices(size, [&](auto slice) HWY_ATTR {
    const Vector g = AtMost(slice.Load(gate), limit);
    const Vector u = Within(slice.Load(up), limit);
    const Vector sigmoid = Sigmoid(g);
    const Vector silu = hn::Mul(g, sigmoid);
    const Vector slope = hn::MulAdd(silu, hn::Sub(Splat(1), sigmoid), sigmoid);
    slice.Store(hn::IfThenZeroElse(hn::Gt(slice.Load(gate), g), hn::Mul(slice.Load(dy), hn::Mul(slope, u))), dgate);
    slice.Store(hn::IfThenZeroElse(hn::Gt(hn::Abs(slice.Load(up)), Splat(limit)), hn::Mul(slice.Load(dy), silu)), dup);
  });
}

void TurnHalves(const float* x, const float* cos, const float* sin, float sign, int64_t pairs, float* y) {
  ForSlices(pairs, [&](auto slice) HWY_ATTR {
    const Vector a = slice.Load(x), b = slice.Load(x + pairs);
    const Vector c = slice.Load(cos), s = hn::Mul(slice.Load(sin), Splat(sign));
    slice.Store(hn::NegMulAdd(b, s, hn::Mul(a, c)), y);
    slice.Store(hn::MulAdd(a, s, hn::Mul(b, c)), y + pairs);
  });
}

void TurnAdjacentPairs(const float* x, const float* cos, const float* sin, float sign, int64_t pairs, float* y) {
  const hn::CappedTag<float, 8> floats;  // Small models turn too few pairs to fill a wider vector.
  const auto width = static_cast<int64_t>(hn::Lanes(floats));
  int64_t i = 0;
  for (; i + width <= pairs; i += width) {
    hn::Vec<decltype(floats)> a, b;
    hn::LoadInterleaved2(floats, x + 2 * i, a, b);
    const auto c = hn::LoadU(floats, cos + i), s = hn::Mul(hn::LoadU(floats, sin + i), hn::Set(floats, sign));
    hn::StoreInterleaved2(hn::NegMulAdd(b, s, hn::Mul(a, c)), hn::MulAdd(a, s, hn::Mul(b, c)), floats, y + 2 * i);
  }
  for (; i < pairs; ++i) {
    y[2 * i] = x[2 * i] * cos[i] - x[2 * i + 1] * sin[i] * sign;
    y[2 * i + 1] = x[2 * i] * sin[i] * sign + x[2 * i + 1] * cos[i];
  }
}

}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(NormRow);
HWY_EXPORT(NormRowBackward);
HWY_EXPORT(SwiGluSpan);
HWY_EXPORT(SwiGluSpanBackward);
HWY_EXPORT(TurnHalves);
HWY_EXPORT(TurnAdjacentPairs);

namespace {

Tensors RmsNormBackward(const Tensors& saved, const Tensors& gradients) {
  const at::Tensor &input = saved[0], &weight = saved[1];
  const int64_t size = input.size(-1), rows = saved[2].numel();
  // Each block of rows has its own sum for the weight, so the result does not depend on the number of threads.
  constexpr int64_t kBlockRows = 64;
  const int64_t blocks = (rows + kBlockRows - 1) / kBlockRows;
  const at::Tensor dinput = NewFloats(input.sizes());
  const at::Tensor sums = weight.defined() && weight.requires_grad() ? NewFloats({blocks, size}).zero_() : at::Tensor();
  const float *x = In(input), *gain = In(weight), *inverse = In(saved[2]), *dy = In(gradients[0]);
  float *dx = Out(dinput), *dweight = Out(sums);
  ForRanges(blocks, kBlockRows * size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin * kBlockRows; row < std::min(end * kBlockRows, rows); ++row) {
      HWY_DYNAMIC_DISPATCH(NormRowBackward)(x + row * size, gain, inverse[row], dy + row * size, size, dx + row * size,
                                            dweight != nullptr ? dweight + row / kBlockRows * size : nullptr);
    }
  });
  return {dinput, sums.defined() ? sums.sum(0) : sums};
}

Tensors SwiGluBackward(const Tensors& saved, const at::Tensor& gradient, float limit) {
  const at::Tensor dgate = NewFloats(gradient.sizes()), dup = NewFloats(gradient.sizes());
  ForRanges(gradient.numel(), 4, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SwiGluSpanBackward)(In(saved[0]) + begin, In(saved[1]) + begin, In(gradient) + begin,
                                             end - begin, limit, Out(dgate) + begin, Out(dup) + begin);
  });
  return {dgate, dup};
}

}  // namespace

at::Tensor RmsNorm(const at::Tensor& input, const at::Tensor& weight, float epsilon) {
  if (!HasFusedKernel(input)) return twin::RmsNorm(input, weight, epsilon);
  const at::Tensor dense = input.contiguous();
  const int64_t size = dense.size(-1), rows = dense.numel() / size;
  at::Tensor output = NewFloats(dense.sizes());
  const at::Tensor inverses = NewFloats({rows});
  const float *x = In(dense), *gain = In(weight);
  float *y = Out(output), *inverse = Out(inverses);
  ForRanges(rows, size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      inverse[row] = HWY_DYNAMIC_DISPATCH(NormRow)(x + row * size, gain, size, epsilon, y + row * size);
    }
  });
  AttachGradient({dense, weight}, {output}, {dense, weight, inverses}, RmsNormBackward);
  return output;
}

at::Tensor SwiGlu(const at::Tensor& gate, const at::Tensor& up, float limit) {
  if (!HasFusedKernel(gate)) return twin::SwiGlu(gate, up, limit);
  const Tensors inputs = {gate.contiguous(), up.contiguous()};
  at::Tensor output = NewFloats(gate.sizes());
  ForRanges(output.numel(), 4, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(SwiGluSpan)(In(inputs[0]) + begin, In(inputs[1]) + begin, end - begin, limit,
                                     Out(output) + begin);
  });
  AttachGradient(inputs, {output}, inputs, [limit](const Tensors& saved, const Tensors& gradients) {
    return SwiGluBackward(saved, gradients[0], limit);
  });
  return output;
}

at::Tensor Rotate(const at::Tensor& input, const Rotation& rotation, Turn turn) {
  if (!HasFusedKernel(input)) return twin::Rotate(input, rotation, turn);
  const at::Tensor dense = input.contiguous();
  const int64_t size = dense.size(-1), heads = dense.dim() == 3 ? dense.size(1) : 1;
  const int64_t pairs = rotation.cos.size(1), fixed = size - 2 * pairs;
  at::Tensor output = NewFloats(dense.sizes());
  const float *x = In(dense), *cos = In(rotation.cos), *sin = In(rotation.sin);
  float* y = Out(output);
  const float sign = turn == Turn::kForward ? 1 : -1;
  const auto turn_head =
      rotation.adjacent_pairs ? HWY_DYNAMIC_POINTER(TurnAdjacentPairs) : HWY_DYNAMIC_POINTER(TurnHalves);
  ForRanges(dense.size(0), heads * size, [&](int64_t begin, int64_t end) {
    if (fixed > 0) std::copy(x + begin * heads * size, x + end * heads * size, y + begin * heads * size);
    for (int64_t token = begin; token < end; ++token) {
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t first = (token * heads + head) * size + fixed;
        turn_head(x + first, cos + token * pairs, sin + token * pairs, sign, pairs, y + first);
      }
    }
  });
  AttachGradient({dense}, {output}, {}, [rotation, turn](const Tensors&, const Tensors& gradients) {
    return Tensors{Rotate(gradients[0], rotation, turn == Turn::kForward ? Turn::kBack : Turn::kForward)};
  });
  return output;
}

at::Tensor RoundBlocks(const at::Tensor& input, const BlockFormat& format) {
  if (!HasFusedKernel(input)) return twin::RoundBlocks(input, format);
  const at::Tensor dense = input.contiguous();
  const int64_t size = dense.size(-1);
  at::Tensor output = NewFloats(dense.sizes());
  const float* x = In(dense);
  float* y = Out(output);
  ForRanges(dense.numel() / size, 8 * size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t first = row * size; first < (row + 1) * size; first += format.block) {
        const int64_t last = std::min(first + format.block, (row + 1) * size);
        float peak = 0;
        for (int64_t i = first; i < last; ++i) peak = std::max(peak, std::abs(x[i]));
        const float scale = format.Scale(peak);
        for (int64_t i = first; i < last; ++i) y[i] = scale * RoundTo(format.element, x[i] / scale);
      }
    }
  });
  AttachGradient({dense}, {output}, {}, [](const Tensors&, const Tensors& gradients) { return gradients; });
  return output;
}

}  // namespace baton
#endif
