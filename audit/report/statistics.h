// Estimates with 95% intervals. Each is empty where it is undefined.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace baton::audit {

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;
};

// With Wilson's interval.
std::optional<Estimate> Proportion(int64_t count, int64_t total);

// The chance that a positive outscores a negative, ties counting half. The interval is DeLong's, on the logit scale.
// Where that has no variance to go by, as with perfect separation, it is Wilson's for the size of the smaller class,
// which bounds the variance from above.
std::optional<Estimate> AreaUnderRoc(std::vector<double> positives, std::vector<double> negatives);

}  // namespace baton::audit
