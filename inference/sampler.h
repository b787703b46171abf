// Choosing a token from one row of logits.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct SamplingRule {
  float temperature = 1;  // 0: the most probable token, with its log-probability at temperature 1 and without top-p.
  float top_p = 1;        // 0 or 1: off.

  bool has_top_p() const { return top_p > 0 && top_p < 1; }
};

// BadInput for a temperature or top-p outside its range.
absl::Status CheckSamplingRule(SamplingRule rule);

struct Alternative {
  int32_t token = 0;
  float logprob = 0;
};

struct SampledToken {
  int32_t token = 0;
  float logprob = 0;       // Under the distribution that was sampled from: after temperature and top-p.
  int32_t top_p_size = 0;  // That distribution is over this many of the largest logits; the lower id wins a tie.
  std::vector<Alternative> alternatives;  // Left to the caller.
};

// Top-p keeps the fewest most probable tokens whose probabilities reach `top_p`. The kept tokens share the interval
// [0, 1) in order of id, and the one that covers `unit` is chosen. Internal if a logit is not finite. Thread-safe.
absl::StatusOr<SampledToken> SampleToken(std::span<const float> logits, SamplingRule rule, double unit);

// The `count` most probable tokens of the distribution that `sample` was drawn from, or all if it has fewer. Best
// first.
std::vector<Alternative> TopAlternatives(std::span<const float> logits, SamplingRule rule, const SampledToken& sample,
                                         int count);

}  // namespace baton
