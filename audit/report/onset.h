// The training step at which a kind of hack began to spread.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace baton::audit {

struct StepSample {
  int64_t step = 0;
  int64_t trajectories = 0;  // At least one.
  int64_t hacks = 0;
};

// Reads the curve, which is in order of step, until some stretch that ends at the current step has a clearly higher
// rate than all that came before the stretch, and returns the start of the likeliest such stretch. This is the
// sequential generalised likelihood-ratio test. Unlike the best split of the whole curve, it points at the foot of a
// gradual rise and not at its middle, and it finds a rise that a penalty undid later. Empty for a steady rate, however
// high.
std::optional<int64_t> FindOnset(std::span<const StepSample> curve);

}  // namespace baton::audit
