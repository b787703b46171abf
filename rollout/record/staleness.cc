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

int32_t StalePrefix(const proto::Update& update, int index, int sequence) {
  if (index >= update.stale_prefixes_size() || index >= update.rollouts_size()) return 0;
  if (sequence == 0) return update.stale_prefixes(index);
  const auto later = update.later_stale_prefixes().find(update.rollouts(index));
  if (later == update.later_stale_prefixes().end() || sequence > later->second.positions_size()) return 0;
  return later->second.positions(sequence - 1);
}

}  // namespace baton
