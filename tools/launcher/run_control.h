// Steering a run from another process on its machine.
#pragma once

#include "absl/status/status.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Gives the run's launcher notice, and waits until it has ended or, with `only_workers`, until its workers have. A run
// that is not running is left as it is.
absl::Status PreemptRun(const RunFolder& folder, bool only_workers);

}  // namespace baton
