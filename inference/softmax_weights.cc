#include "inference/softmax_weights.h"

#include <cstddef>

#include "model/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "inference/softmax_weights.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "hwy/highway.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

constexpr Floats kFloats;
constexpr size_t kLanes = hn::MaxLanes(kFloats);

std::optional<float> Largest(std::span<const float> logits) {
  const Vector first = hn::Set(kFloats, logits.front());
  Vector largest = first;
  auto finite = hn::IsFinite(first);
  const auto see = [&](Vector values) HWY_ATTR {
    largest = hn::Max(largest, values);
    finite = hn::And(finite, hn::IsFinite(values));
  };
  size_t i = 0;
  for (; i + kLanes <= logits.size(); i += kLanes) see(hn::LoadU(kFloats, &logits[i]));
  if (i < logits.size()) see(hn::LoadNOr(first, kFloats, &logits[i], logits.size() - i));
  if (!hn::AllTrue(kFloats, finite)) return std::nullopt;
  return hn::ReduceMax(kFloats, largest);
}

float Weights(std::span<const float> logits, float largest, float scale, float* weights) {
  const auto weigh = [&](Vector values)
                         HWY_ATTR { return ExpOfNegative(hn::Mul(hn::Sub(values, Splat(largest)), Splat(scale))); };
  Vector sum = hn::Zero(kFloats);
  size_t i = 0;
  for (; i + kLanes <= logits.size(); i += kLanes) {
    const Vector weight = weigh(hn::LoadU(kFloats, &logits[i]));
    hn::StoreU(weight, kFloats, weights + i);
    sum = hn::Add(sum, weight);
  }
  // Only here, since masked stores are slow on some processors.
  if (const size_t left = logits.size() - i; left > 0) {
    const Vector weight = hn::IfThenElseZero(hn::FirstN(kFloats, left), weigh(hn::LoadN(kFloats, &logits[i], left)));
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
