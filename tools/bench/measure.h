// What several benchmarks need in order to take their figures.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

// The checkout that `./baton` was run from. BadInput without one.
absl::StatusOr<std::filesystem::path> CheckoutFolder();

// Of a live process, since it started.
absl::StatusOr<double> PeakResidentBytes(pid_t pid);
absl::StatusOr<double> CpuSeconds(pid_t pid);

// `values` must not be empty.
double Median(std::vector<double> values);

}  // namespace baton
