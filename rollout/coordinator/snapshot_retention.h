// Collecting the large files that old rollouts wrote. Small ones are in the ledger, and stay.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/blob_store.h"
#include "storage/ledger.h"

namespace baton {

// The first of the rollouts before `end_rollout` that started at `step` or later, or else `end_rollout`.
absl::StatusOr<uint64_t> FirstRolloutFrom(int64_t step, uint64_t end_rollout, const Ledger& ledger);

// Deletes the blobs that no rollout from `first_kept` on has named, and that none from `first_open` on may be about to.
absl::Status CollectSnapshots(uint64_t first_kept, uint64_t first_open, const Ledger& ledger, const BlobStore& blobs);

}  // namespace baton
