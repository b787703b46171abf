#include "rollout/record/staleness.h"

#include "base/status.h"

namespace baton {

absl::StatusOr<int32_t> StalenessMeter::Add(const TokenSequence& sequence) {
  int32_t stale_prefix = 0;
  for (int32_t position = 0; position < sequence.size(); ++position) {
    const uint64_t version = sequence.weight_versions[position];
    if (version == 0) continue;
    if (!by_version_.contains(version)) {
      ASSIGN_OR_RETURN(const proto::WeightVersion weights, ledger_.ReadWeights(version));
      by_version_[version] = update_ - 1 - weights.updates();
    }
    const int64_t staleness = by_version_[version];
    if (staleness < 0) {
      return absl::DataLossError(
          absl::StrCat("update ", update_, " has a token from the later weight version ", version));
    }
    ++tokens_;
    total_ += staleness;
    max_ = std::max(max_, staleness);
    if (staleness <= bound_) continue;
    ++masked_;
    stale_prefix = position + 1;
  }
  return stale_prefix;
}

}  // namespace baton
