// Changing the job of a run that exists: in place, or in a branch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"
#include "tools/launcher/run_lock.h"

namespace baton {

// Applies the overrides of `resume --set`, or with InvalidArgument none of them. The caller holds the run's lock.
absl::Status AdjustRun(const RunFolder& folder, const std::vector<std::string>& overrides);

// Makes a new run that starts from the parent's checkpoint at `step`, by default its latest, with the optimiser, the
// schedule and the data position as they were then. The parent may be running, and is not changed.
absl::StatusOr<RunLock> BranchRun(const RunFolder& parent, std::optional<int64_t> step,
                                  const std::vector<std::string>& overrides, const RunFolder& folder);

}  // namespace baton
