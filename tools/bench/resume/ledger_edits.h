// Gives a stopped training run a past that Baton would not produce, or would take hours to.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Leaves each rollout that has no verdict with only its Dispatched event. The run must have no evaluations.
absl::Status CutUnfinishedRollouts(const RunFolder& folder);

// Repeats the last step, with copies of its rollouts, until at least `rollouts` more are trained. The run must have no
// warm start, and a checkpoint of that step, which then stands for the new last one.
absl::Status AddTrainedRollouts(const RunFolder& folder, int64_t rollouts);

}  // namespace baton
