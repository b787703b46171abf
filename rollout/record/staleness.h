#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "rollout/record/rollout.h"
#include "storage/ledger.h"

namespace baton {

// Measures the sampled tokens of one batch. A token's staleness is the number of steps between the weights that sampled
// it and the weights that the batch is trained on.
class StalenessMeter {
 public:
  StalenessMeter(const Ledger& ledger, int64_t update, int bound) : ledger_(ledger), update_(update), bound_(bound) {}

  // Returns the position after the sequence's last token that is past the bound, or 0.
  absl::StatusOr<int32_t> Add(const TokenSequence& sequence);

  double mean() const { return total_ / std::max<double>(tokens_, 1); }
  int64_t max() const { return max_; }
  double masked_fraction() const { return masked_ / std::max<double>(tokens_, 1); }

 private:
  const Ledger& ledger_;
  int64_t update_;
  int bound_;
  absl::flat_hash_map<uint64_t, int64_t> by_version_;
  int64_t tokens_ = 0;
  int64_t masked_ = 0;
  int64_t total_ = 0;
  int64_t max_ = 0;
};

// What StalenessMeter::Add gave for a sequence of the update's rollout number `index`. 0 if the update has none.
int32_t StalePrefix(const proto::Update& update, int index, int sequence);

}  // namespace baton
