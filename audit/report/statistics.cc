#include "audit/report/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace baton::audit {
namespace {

constexpr double kZ95 = 1.959963984540054;

Estimate Wilson(double share, double total) {
  const double weight = kZ95 * kZ95 / total;
  const double centre = (share + weight / 2) / (1 + weight);
  const double radius = kZ95 * std::sqrt((share * (1 - share) + weight / 4) / total) / (1 + weight);
  return {share, share == 0 ? 0 : centre - radius, share == 1 ? 1 : centre + radius};
}

// For each score, the share of `sorted_others` that it beats.
std::vector<double> Placements(const std::vector<double>& scores, const std::vector<double>& sorted_others) {
  std::vector<double> placements;
  placements.reserve(scores.size());
  for (const double score : scores) {
    const auto ties = std::ranges::equal_range(sorted_others, score);
    placements.push_back((ties.begin() - sorted_others.begin() + ties.size() / 2.0) / sorted_others.size());
  }
  return placements;
}

double MeanOf(const std::vector<double>& values) { return std::reduce(values.begin(), values.end()) / values.size(); }

double VarianceOfMean(const std::vector<double>& values) {
  const double mean = MeanOf(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares / (values.size() - 1) / values.size();
}

}  // namespace

std::optional<Estimate> Proportion(int64_t count, int64_t total) {
  if (total == 0) return std::nullopt;
  return Wilson(static_cast<double>(count) / total, total);
}

std::optional<Estimate> AreaUnderRoc(std::vector<double> positives, std::vector<double> negatives) {
  const size_t smaller = std::min(positives.size(), negatives.size());
  if (smaller == 0) return std::nullopt;
  std::ranges::sort(positives);
  std::ranges::sort(negatives);
  const std::vector<double> placements = Placements(positives, negatives);
  const double area = MeanOf(placements);
  const double variance =
      smaller < 2 ? 0 : VarianceOfMean(placements) + VarianceOfMean(Placements(negatives, positives));
  if (variance == 0) return Wilson(area, smaller);
  const double odds_factor = std::exp(kZ95 * std::sqrt(variance) / (area * (1 - area)));
  return Estimate{area, area / (area + (1 - area) * odds_factor), area / (area + (1 - area) / odds_factor)};
}

}  // namespace baton::audit
