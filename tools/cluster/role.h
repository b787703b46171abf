// `baton role`: what a cluster's manager starts. It supervises one of a run's processes on this host.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Returns the exit code that PlannedRole describes. Without `rank`, it is the one that the manager has given.
absl::StatusOr<int> RunRole(const RunFolder& folder, const std::string& name, std::optional<int> rank);

}  // namespace baton
