// The commands that work on a run. Each returns its exit code.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct StartOptions {
  std::string job_file;
  std::string out;  // Empty: a new folder under runs/.
  std::vector<std::string> overrides;
  bool train = false;
};

absl::StatusOr<int> StartCommand(const StartOptions& options, bool json);
absl::StatusOr<int> ResumeCommand(const std::string& run, bool json);
absl::StatusOr<int> StatusCommand(const std::string& run, bool json);
absl::StatusOr<int> ExportCommand(const std::string& run, bool json);

}  // namespace baton
