// `baton bench evidence`: what recording evidence adds to an episode that runs tests.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

// Runs the episode `pairs` times with a Watch and as often without, on the sandbox node beside this program.
absl::StatusOr<std::vector<BenchRow>> RunEvidenceBench(int pairs);

}  // namespace baton
