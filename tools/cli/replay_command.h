#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Runs a rollout's recorded commands in a new sandbox, up to the first whose outcome differs. The run may be live, and
// is not changed. A divergence is a finding, not a failure: the exit code is 0 either way.
absl::StatusOr<int> ReplayCommand(const RunFolder& folder, const std::string& rollout_id, bool json);

}  // namespace baton
