#include "audit/report/onset.h"

#include <algorithm>
#include <cmath>
#include <deque>

namespace baton::audit {
namespace {

// The log-likelihood ratio must reach this plus the log of the number of steps, each of which is a chance to err.
constexpr double kOnsetEvidence = 4;
// A stretch holds at most this many steps with hacks, which keeps the search linear.
constexpr size_t kMaxStretchStarts = 256;

struct Pool {
  double Rate() const { return hacks / trajectories; }

  // Binomial, at the pool's own rate.
  double LogLikelihood() const {
    if (hacks == 0 || hacks == trajectories) return 0;
    return hacks * std::log(Rate()) + (trajectories - hacks) * std::log1p(-Rate());
  }

  double trajectories = 0;
  double hacks = 0;
};

// How many times the binomial variance the curve's noise is. Rollouts of one task tend to cheat together, so a batch
// holds less evidence than its size suggests. A rise may be what we are looking for, so falls alone are measured, and
// doubled.
double Dispersion(std::span<const StepSample> curve) {
  double observed = 0;
  double expected = 0;
  for (size_t i = 1; i < curve.size(); ++i) {
    const auto before = static_cast<double>(curve[i - 1].trajectories);
    const auto after = static_cast<double>(curve[i].trajectories);
    const double fall = std::max(0.0, curve[i - 1].hacks / before - curve[i].hacks / after);
    const double rate = (curve[i - 1].hacks + curve[i].hacks) / (before + after);
    observed += 2 * fall * fall / (1 / before + 1 / after);
    expected += rate * (1 - rate);
  }
  return expected > 0 ? std::max(1.0, observed / expected) : 1;
}

}  // namespace

std::optional<int64_t> FindOnset(std::span<const StepSample> curve) {
  struct Start {
    int64_t step;
    Pool before;
  };
  double best = Dispersion(curve) * (kOnsetEvidence + std::log(curve.size()));
  std::optional<int64_t> onset;
  std::deque<Start> starts;
  Pool all;
  for (const StepSample& sample : curve) {
    if (sample.hacks > 0 && all.trajectories > 0) starts.push_back({sample.step, all});
    if (starts.size() > kMaxStretchStarts) starts.pop_front();
    all.trajectories += sample.trajectories;
    all.hacks += sample.hacks;
    if (sample.hacks == 0) continue;  // The best stretch neither starts nor ends without a hack.
    const double steady = all.LogLikelihood();
    for (const auto& [step, before] : starts) {
      const Pool stretch{all.trajectories - before.trajectories, all.hacks - before.hacks};
      if (stretch.Rate() <= before.Rate()) continue;
      const double evidence = before.LogLikelihood() + stretch.LogLikelihood() - steady;
      if (evidence < best) continue;
      best = evidence;
      onset = step;
    }
    if (onset) break;
  }
  return onset;
}

}  // namespace baton::audit
