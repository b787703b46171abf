// `baton prepare`.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct PrepareOptions {
  std::string out;  // For the list of broken tasks. Empty: beside the job file.
  int jobs = 0;     // 0: one for each core.
  bool only_estimate = false;
  bool skip_checks = false;
  bool again = false;  // Build and check also what is done.
};

// Returns the exit status, which is 0 unless every task is broken.
absl::StatusOr<int> PrepareCommand(const std::string& job_file, const std::vector<std::string>& overrides,
                                   const PrepareOptions& options, bool json);

}  // namespace baton
