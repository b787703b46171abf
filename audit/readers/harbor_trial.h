// The files that Harbor keeps around a trial's trajectory.
#pragma once

#include <filesystem>

#include "audit/trajectory.h"

namespace baton::audit {

// A trial's `agent` folder with a trajectory.json. Its other files are the harness's own logs of the same run.
bool IsHarborAgentFolder(const std::filesystem::path& folder);

// Fills in the id, the task and the reward where they are still empty, from the trial that `trajectory_file` is part
// of.
void AddTrialLabels(const std::filesystem::path& trajectory_file, Trajectory& trajectory);

}  // namespace baton::audit
