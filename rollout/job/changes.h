// Which keys of a job may change once its run has begun. Both checks fail with InvalidArgument, naming the key.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "proto/ledger.pb.h"

namespace baton {

// For a run that goes on from `step`: nothing that its record would then misdescribe.
absl::Status CheckAdjustment(const proto::Job& before, const proto::Run& run, int64_t step);

// For a new run from the checkpoint at `step`: nothing that the checkpoint or the stored tasks depend on.
absl::Status CheckBranch(const proto::Job& before, const proto::Run& run, int64_t step);

}  // namespace baton
