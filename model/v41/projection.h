#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>

#include "model/layers.h"

namespace baton::v41 {

// The gain of the projections that write to the residual streams or give the logits.
inline constexpr float kOutputGain = 0.5;

// A linear layer whose random weights multiply the scale of their input by `gain`.
inline Linear* AddProjection(const Scope& scope, std::string_view name, int64_t out, int64_t in, float gain = 1) {
  return scope.AddLinear(name, out, in, gain / std::sqrt(static_cast<float>(in)));
}

}  // namespace baton::v41
