#include "rollout/diagnosis/trend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "rollout/record/statistics.h"

namespace baton {
namespace {

constexpr size_t kFewestStepsForTrend = 6;
constexpr size_t kFewestStepsForPlateau = 30;

std::vector<double> Finite(std::span<const double> values) {
  std::vector<double> finite;
  std::ranges::copy_if(values, std::back_inserter(finite), [](double value) { return std::isfinite(value); });
  return finite;
}

struct Slope {
  double per_step = 0;
  double error = 0;
};

// By least squares, from three values or more.
Slope SlopeOf(std::span<const double> values) {
  const double count = values.size();
  const double mean = Mean(values);
  const auto offset = [&](size_t i) { return static_cast<double>(i) - (count - 1) / 2; };
  const double spread = count * (count * count - 1) / 12;
  Slope slope;
  for (size_t i = 0; i < values.size(); ++i) slope.per_step += offset(i) * (values[i] - mean) / spread;
  double squares = 0;
  for (size_t i = 0; i < values.size(); ++i) squares += std::pow(values[i] - mean - slope.per_step * offset(i), 2);
  slope.error = std::sqrt(squares / (count - 2) / spread) + 1e-12;
  return slope;
}

// The standard deviation of a step's reward about the curve, from the differences of neighbours.
double NoiseOf(std::span<const double> values) {
  double squares = 0;
  for (size_t i = 1; i < values.size(); ++i) squares += std::pow(values[i] - values[i - 1], 2);
  return std::sqrt(squares / (2 * static_cast<double>(values.size() - 1)));
}

// The change from the first evaluation to the last, in standard errors.
double HeldOutChange(const Curves& evaluations) {
  const std::span<const double> means = evaluations["reward_mean"];
  if (means.size() < 2) return 0;
  const auto variance = [&](size_t i) {
    return std::pow(evaluations["reward_std"][i], 2) / evaluations["rollouts"][i];
  };
  // With no spread, a few tasks would show any change as certain.
  const double least_error = std::abs(means.back() - means.front()) / std::sqrt(evaluations["rollouts"].back());
  return (means.back() - means.front()) /
         std::max({std::sqrt(variance(0) + variance(means.size() - 1)), least_error, 1e-12});
}

// The best of many windows lies above the curve by luck alone, hence the wide margin.
bool HasFallenFromBest(std::span<const double> rewards) {
  const size_t window = std::max<size_t>(1, WindowOf(rewards.size()) / 2);
  const double best = BestMean(rewards, window);
  const double fall = best - Mean(rewards.last(WindowOf(rewards.size())));
  return fall > 5 * NoiseOf(rewards) / std::sqrt(window) && fall > 0.25 * std::abs(best);
}

}  // namespace

std::string_view Name(Trend trend) {
  constexpr std::array<std::string_view, 6> kNames = {"unknown",  "improving", "saturated",
                                                      "levelled", "flat",      "falling"};
  return kNames[static_cast<int>(trend)];
}

Trend TrendOf(const RunHistory& history) {
  const std::vector<double> rewards = Finite(history.steps["reward_mean"]);
  if (rewards.empty()) return Trend::kUnknown;
  const size_t window = WindowOf(rewards.size());
  if (Mean(std::span(rewards).last(window)) >= 0.9 * kPassingReward &&
      MeanOf(history.steps["frac_reward_zero_std"].last(window)) >= 0.5) {
    return Trend::kSaturated;
  }
  const double held_out = HeldOutChange(history.evaluations);
  if (rewards.size() < kFewestStepsForTrend) return held_out > 3 ? Trend::kImproving : Trend::kUnknown;
  const Slope slope = SlopeOf(rewards);
  const double fall = -slope.per_step * static_cast<double>(rewards.size());
  // A short series estimates its own noise poorly.
  const double falling_errors = 3 + 20.0 / static_cast<double>(rewards.size());
  if (HasFallenFromBest(rewards) ||
      (slope.per_step < -falling_errors * slope.error && fall > 0.1 * std::abs(Mean(rewards)) && held_out <= 0)) {
    return Trend::kFalling;
  }
  if (slope.per_step <= 2.5 * slope.error && !(held_out > 3)) return Trend::kFlat;
  if (rewards.size() < kFewestStepsForPlateau) return Trend::kImproving;
  const Slope before = SlopeOf(std::span(rewards).first(rewards.size() / 2));
  const Slope lately = SlopeOf(std::span(rewards).last(rewards.size() / 2));
  const bool has_stopped = lately.per_step < lately.error && lately.per_step + 2 * lately.error < before.per_step / 2;
  return has_stopped ? Trend::kLevelled : Trend::kImproving;
}

size_t WindowOf(size_t steps) { return std::min(steps, std::clamp<size_t>(steps / 4, 3, 100)); }

double MeanOf(std::span<const double> values) {
  const std::vector<double> finite = Finite(values);
  return finite.empty() ? NAN : Mean(finite);
}

double MedianOf(std::span<const double> values) {
  std::vector<double> finite = Finite(values);
  std::ranges::sort(finite);
  return finite.empty() ? NAN : finite[(finite.size() - 1) / 2];
}

double SumOf(std::span<const double> values) {
  const std::vector<double> finite = Finite(values);
  return std::reduce(finite.begin(), finite.end());
}

double BestMean(std::span<const double> values, size_t window) {
  double best = NAN;
  for (size_t i = 0; i + window <= values.size(); ++i) best = std::fmax(best, MeanOf(values.subspan(i, window)));
  return best;
}

}  // namespace baton
