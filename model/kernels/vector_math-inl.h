// Highway loops over float arrays of any length. Included once for each target.
#if defined(BATON_MODEL_KERNELS_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_MODEL_KERNELS_VECTOR_MATH_INL_H_
#undef BATON_MODEL_KERNELS_VECTOR_MATH_INL_H_
#else
#define BATON_MODEL_KERNELS_VECTOR_MATH_INL_H_
#endif

#include <cstdint>

#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

HWY_INLINE int64_t Width() { return static_cast<int64_t>(hn::Lanes(Floats())); }
HWY_INLINE Vector Splat(float value) { return hn::Set(Floats(), value); }

// One vector's worth of an array, starting at `offset`. In a partial slice the missing lanes load as zero.
template <bool kPartial>
struct Slice {
  int64_t offset;
  int64_t count;

  HWY_INLINE Vector Load(const float* array) const {
    if constexpr (kPartial) return hn::LoadN(Floats(), array + offset, count);
    return hn::LoadU(Floats(), array + offset);
  }

  HWY_INLINE void Store(Vector value, float* array) const {
    if constexpr (kPartial) return hn::StoreN(value, Floats(), array + offset, count);
    hn::StoreU(value, Floats(), array + offset);
  }
};

// Calls `body` with the slices that cover [0, size).
template <typename Body>
HWY_INLINE void ForSlices(int64_t size, const Body& body) {
  int64_t offset = 0;
  for (; offset + Width() <= size; offset += Width()) body(Slice<false>{offset, Width()});
  if (offset < size) body(Slice<true>{offset, size - offset});
}

HWY_INLINE float Dot(const float* a, const float* b, int64_t size) {
  Vector sum = Splat(0);
  ForSlices(size, [&](auto slice) HWY_ATTR { sum = hn::MulAdd(slice.Load(a), slice.Load(b), sum); });
  return hn::ReduceSum(Floats(), sum);
}

// out = sum over i < count of weights[i * weight_stride] * row(i), where `row` gives a pointer to `size` floats.
template <typename Row>
HWY_INLINE void CombineRows(const float* weights, int64_t weight_stride, int64_t count, const Row& row, int64_t size,
                            float* out) {
  // Four independent sums hide the latency of the additions.
  const int64_t width = Width();
  int64_t done = 0;
  for (; done + 4 * width <= size; done += 4 * width) {
    Vector a = Splat(0), b = a, c = a, d = a;
    for (int64_t i = 0; i < count; ++i) {
      const Vector weight = Splat(weights[i * weight_stride]);
      const float* values = row(i) + done;
      a = hn::MulAdd(weight, hn::LoadU(Floats(), values), a);
      b = hn::MulAdd(weight, hn::LoadU(Floats(), values + width), b);
      c = hn::MulAdd(weight, hn::LoadU(Floats(), values + 2 * width), c);
      d = hn::MulAdd(weight, hn::LoadU(Floats(), values + 3 * width), d);
    }
    hn::StoreU(a, Floats(), out + done);
    hn::StoreU(b, Floats(), out + done + width);
    hn::StoreU(c, Floats(), out + done + 2 * width);
    hn::StoreU(d, Floats(), out + done + 3 * width);
  }
  ForSlices(size - done, [&](auto slice) HWY_ATTR {
    Vector sum = Splat(0);
    for (int64_t i = 0; i < count; ++i) {
      sum = hn::MulAdd(Splat(weights[i * weight_stride]), slice.Load(row(i) + done), sum);
    }
    slice.Store(sum, out + done);
  });
}

// exp(x) for x <= 0, in half the instructions of Highway's general one. Below -60 it is 0, since subnormal numbers
// would slow down whatever uses the result. NaN stays NaN.
HWY_INLINE Vector ExpOfNegative(Vector x) {
  // x = n ln 2 + r. The addition rounds n to a whole number, and leaves n + 127 in the sum's last bits.
  const Vector shift = Splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, Splat(1.44269504F), shift);
  const Vector n = hn::Sub(shifted, shift);
  const Vector r = hn::MulAdd(n, Splat(2.12194440e-4F), hn::MulAdd(n, Splat(-0.693359375F), x));
  // A least-squares fit to exp(r) for |r| <= ln 2 / 2.
  Vector series = Splat(0.00137511513F);
  HWY_UNROLL(6)
  for (const float coefficient : {0.00836899318F, 0.0416695438F, 0.166665182F, 0.499999881F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, Splat(coefficient));
  }
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(-60)), hn::Mul(series, power));
}

HWY_INLINE Vector Sigmoid(Vector x) {
  const Vector small = ExpOfNegative(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, Splat(0)), small, Splat(1)), hn::Add(Splat(1), small));
}

}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
