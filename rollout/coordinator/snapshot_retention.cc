#include "rollout/coordinator/snapshot_retention.h"

#include "absl/time/clock.h"
#include "base/status.h"
#include "rollout/record/rollout.h"

namespace baton {

absl::StatusOr<uint64_t> FirstRolloutFrom(int64_t step, uint64_t end_rollout, const Ledger& ledger) {
  uint64_t low = 0;
  for (uint64_t high = end_rollout; low < high;) {
    const uint64_t middle = low + (high - low) / 2;
    ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(ledger, middle));
    rollout.dispatched.step() < step ? low = middle + 1 : high = middle;
  }
  return low;
}

absl::Status CollectSnapshots(uint64_t first_kept, uint64_t first_open, const Ledger& ledger, const BlobStore& blobs) {
  ASSIGN_OR_RETURN(const absl::flat_hash_set<std::string> named, ledger.ReadBlobIds(first_kept));
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger.ReadProgress());
  if (first_open >= progress.position().next_rollout()) return blobs.Collect(named, absl::Now());
  ASSIGN_OR_RETURN(const Rollout oldest, ReadRollout(ledger, first_open));
  // A file's time comes from a coarser clock than ours.
  return blobs.Collect(named, absl::FromUnixSeconds(oldest.dispatched.unix_seconds() - 1));
}

}  // namespace baton
