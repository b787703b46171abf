// The commands that work on a run's backup. Each returns its exit code.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton {

struct RestoreOptions {
  std::string location;
  std::string name;  // Empty: the latest, if there is no doubt which that is.
  std::string out;
};

// For a run that is not running.
absl::StatusOr<int> BackupCommand(const RunFolder& folder, bool json);

absl::StatusOr<int> RestoreCommand(const RestoreOptions& options, bool json);

}  // namespace baton
