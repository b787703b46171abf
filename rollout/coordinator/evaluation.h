#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "rollout/scheduler/scheduler.h"
#include "storage/ledger.h"

namespace baton {

// The record of an evaluation whose rollouts lie before `end_rollout`, with their verdicts committed.
absl::StatusOr<proto::Evaluation> DescribeEvaluation(const FinishedEvaluation& finished, uint64_t end_rollout,
                                                     const Ledger& ledger);

}  // namespace baton
