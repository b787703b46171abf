#include "inference/softmax_weights.h"

#include <cstddef>

#include "model/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "inference/softmax_weights.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/contrib/math/math-inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::ScalableTag<float> kFloats;
constexpr size_t kLanes = hn::MaxLanes(kFloats);
using Vector = hn::Vec<decltype(kFloats)>;

std::optional<float> Largest(std::span<const float> logits) {
  const Vector first = hn::Set(kFloats, logits.front());
  Vector largest = first;
  auto finite = hn::IsFinite(first);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Vector values = hn::LoadNOr(first, kFloats, &logits[i], logits.size() - i);
    largest = hn::Max(largest, values);
    finite = hn::And(finite, hn::IsFinite(values));
  }
  if (!hn::AllTrue(kFloats, finite)) return std::nullopt;
  return hn::ReduceMax(kFloats, largest);
}

float Weights(std::span<const float> logits, float largest, float scale, float* weights) {
  const Vector floor = hn::Set(kFloats, -80.0F);  // Subnormal results would be slow.
  Vector sum = hn::Zero(kFloats);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const size_t left = logits.size() - i;
    const Vector below = hn::Sub(hn::LoadN(kFloats, &logits[i], left), hn::Set(kFloats, largest));
    const Vector exponent = hn::Mul(below, hn::Set(kFloats, scale));
    const auto counts = hn::And(hn::FirstN(kFloats, left), hn::Gt(exponent, floor));
    const Vector weight = hn::IfThenElseZero(counts, hn::Exp(kFloats, hn::IfThenElseZero(counts, exponent)));
    hn::StoreN(weight, kFloats, weights + i, left);
    sum = hn::Add(sum, weight);
  }
  return hn::ReduceSum(kFloats, sum);
}

}  // namespace
}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(Largest);
HWY_EXPORT(Weights);

std::optional<float> LargestIfAllFinite(std::span<const float> logits) { return HWY_DYNAMIC_DISPATCH(Largest)(logits); }

float SoftmaxWeights(std::span<const float> logits, float largest, float scale, float* weights) {
  return HWY_DYNAMIC_DISPATCH(Weights)(logits, largest, scale, weights);
}

}  // namespace baton
#endif
