// The batch script of one role.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cluster/manager.h"

namespace baton {

inline std::string SlurmJobPrefix(const ClusterPlan& plan) { return plan.name + "."; }

// Those of sbatch's environment variables that would take the place of what the script says.
std::vector<std::string> OverridingVariables(const PlannedRole& role);

// InvalidArgument, naming the key, if a setting cannot be used.
absl::StatusOr<std::string> SlurmScript(const ClusterPlan& plan, const PlannedRole& role);

}  // namespace baton
