// Whether a run's reward is moving by more than its noise.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "rollout/diagnosis/history.h"

namespace baton {

enum class Trend {
  kUnknown,    // Too few steps to tell, or the run does not train.
  kImproving,  // In training or on held-out tasks.
  kSaturated,  // Nearly every rollout passes.
  kLevelled,   // It improved, and has stopped.
  kFlat,
  kFalling,  // From its start, or from its best.
};

std::string_view Name(Trend trend);

Trend TrendOf(const RunHistory& history);

// How many of a run's `steps` count as its first, or as its latest.
size_t WindowOf(size_t steps);

// These pass over what is not finite. The mean and the median of nothing are NaN, which fails every threshold.
double MeanOf(std::span<const double> values);
double MedianOf(std::span<const double> values);
double SumOf(std::span<const double> values);

// The highest mean of `window` values in a row.
double BestMean(std::span<const double> values, size_t window);

}  // namespace baton
