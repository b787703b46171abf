#pragma once

#include "absl/status/statusor.h"
#include "rollout/scheduler/scheduler.h"
#include "storage/ledger.h"

namespace baton {

// The record of an evaluation whose verdicts are all committed.
absl::StatusOr<proto::Evaluation> DescribeEvaluation(const FinishedEvaluation& finished, const Ledger& ledger);

}  // namespace baton
