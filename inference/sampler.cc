#include "inference/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "base/status.h"
#include "inference/softmax_weights.h"

namespace baton {
namespace {

// An unnormalised softmax. Sums of blocks let a draw skip most of the vocabulary.
struct Softmax {
  static constexpr size_t kBlock = 512;

  void Compute(std::span<const float> logits, float largest, float temperature) {
    weights.resize(logits.size());
    block_sums.clear();
    const float scale = std::min(1 / temperature, std::numeric_limits<float>::max());
    for (size_t first = 0; first < logits.size(); first += kBlock) {
      const std::span<const float> block = logits.subspan(first, std::min(kBlock, logits.size() - first));
      block_sums.push_back(SoftmaxWeights(block, largest, scale, &weights[first]));
    }
    total = std::accumulate(block_sums.begin(), block_sums.end(), 0.0);
  }

  std::vector<float> weights;
  std::vector<float> block_sums;
  double total = 0;
};

// The index whose weight covers `mass` when the weights are laid end to end, leaving in `mass` how far into it that
// is. Never one of weight 0, even if rounding puts `mass` past the end.
size_t FindCovering(std::span<const float> weights, double& mass) {
  size_t found = 0;
  double start = 0;
  double end = 0;
  for (size_t i = 0; i < weights.size() && end <= mass; ++i) {
    if (weights[i] == 0) continue;
    found = i;
    start = end;
    end += weights[i];
  }
  mass -= start;
  return found;
}

struct Choice {
  size_t token;
  size_t kept;
  double kept_weight;
};

Choice ChooseFromAll(const Softmax& softmax, double unit) {
  double mass = unit * softmax.total;
  const size_t first = FindCovering(softmax.block_sums, mass) * Softmax::kBlock;
  const std::span<const float> rest = std::span(softmax.weights).subspan(first);
  const size_t token = first + FindCovering(rest.first(std::min(Softmax::kBlock, rest.size())), mass);
  return {.token = token, .kept = softmax.weights.size(), .kept_weight = softmax.total};
}

struct Candidate {
  float logit;
  int32_t token;
};

bool RanksBefore(Candidate a, Candidate b) { return a.logit > b.logit || (a.logit == b.logit && a.token < b.token); }

// The last of the fewest best candidates whose weights reach `mass`. Bisects by selection, in linear time.
Candidate FindLastKept(std::vector<Candidate> candidates, std::span<const float> weights, double mass) {
  auto low = candidates.begin();
  auto high = candidates.end();
  while (high - low > 1) {
    const auto middle = low + (high - low) / 2;
    std::nth_element(low, middle, high, [](Candidate a, Candidate b) { return RanksBefore(a, b); });
    const double better =
        std::accumulate(low, middle, 0.0, [&](double sum, Candidate c) { return sum + weights[c.token]; });
    if (better >= mass) {
      high = middle;
    } else {
      mass -= better;
      low = middle;
    }
  }
  return *low;
}

Choice ChooseFromTop(std::span<const float> logits, float largest, const Softmax& softmax, SamplingRule rule,
                     double unit) {
  // Tokens that are each below an even share of the dropped mass cannot add up to it, so none of them is kept.
  const double even_share = (1.0 - rule.top_p) * softmax.total / static_cast<double>(logits.size());
  const double least_logit = largest + rule.temperature * std::min(std::log(even_share), 0.0);
  std::vector<Candidate> kept;
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= least_logit) kept.push_back({.logit = logits[token], .token = token});
  }
  const Candidate last = FindLastKept(kept, softmax.weights, rule.top_p * softmax.total);
  std::erase_if(kept, [&](Candidate candidate) { return RanksBefore(last, candidate); });

  std::vector<float> weights(kept.size());
  std::ranges::transform(kept, weights.begin(), [&](Candidate c) { return softmax.weights[c.token]; });
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  double mass = unit * total;
  const size_t token = kept[FindCovering(weights, mass)].token;
  return {.token = token, .kept = kept.size(), .kept_weight = total};
}

Choice ChooseBest(std::span<const float> logits, float largest, const Softmax& softmax) {
  const size_t token = std::ranges::find(logits, largest) - logits.begin();
  return {.token = token, .kept = logits.size(), .kept_weight = softmax.total};
}

}  // namespace

absl::Status CheckSamplingRule(SamplingRule rule) {
  if (!std::isfinite(rule.temperature) || rule.temperature < 0) {
    return BadInput("the temperature must be finite and at least 0, not ", rule.temperature);
  }
  if (std::isnan(rule.top_p) || rule.top_p < 0 || rule.top_p > 1) {
    return BadInput("top-p must be from 0 to 1, not ", rule.top_p);
  }
  return absl::OkStatus();
}

absl::StatusOr<SampledToken> SampleToken(std::span<const float> logits, SamplingRule rule, double unit) {
  const std::optional<float> largest = LargestIfAllFinite(logits);
  if (!largest) {
    return absl::InternalError("the model's logits are not finite; its weights have diverged or are damaged");
  }

  const bool greedy = rule.temperature == 0;
  const float temperature = greedy ? 1 : rule.temperature;
  thread_local Softmax softmax;  // Keeps its memory from one token to the next.
  softmax.Compute(logits, *largest, temperature);
  const Choice choice = greedy             ? ChooseBest(logits, *largest, softmax)
                        : rule.has_top_p() ? ChooseFromTop(logits, *largest, softmax, rule, unit)
                                           : ChooseFromAll(softmax, unit);
  const double logprob = (double{logits[choice.token]} - *largest) / temperature - std::log(choice.kept_weight);
  return SampledToken{.token = static_cast<int32_t>(choice.token),
                      .logprob = static_cast<float>(logprob),
                      .top_p_size = static_cast<int32_t>(choice.kept)};
}

std::vector<Alternative> TopAlternatives(std::span<const float> logits, SamplingRule rule, const SampledToken& sample,
                                         int count) {
  std::vector<Candidate> candidates(logits.size());
  for (int32_t token = 0; token < std::ssize(logits); ++token) candidates[token] = {logits[token], token};
  const int64_t possible = rule.has_top_p() && rule.temperature > 0 ? sample.top_p_size : std::ssize(logits);
  const auto end = candidates.begin() + std::min<int64_t>(count, possible);
  std::partial_sort(candidates.begin(), end, candidates.end(), RanksBefore);
  const double temperature = rule.temperature == 0 ? 1 : rule.temperature;
  std::vector<Alternative> top;
  for (const Candidate candidate : std::span(candidates.begin(), end)) {
    const double above_sample = (double{candidate.logit} - logits[sample.token]) / temperature;
    top.push_back({.token = candidate.token, .logprob = static_cast<float>(sample.logprob + above_sample)});
  }
  return top;
}

}  // namespace baton
