// From a planned update to what the trainer is given.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/scheduler/scheduler.h"
#include "storage/ledger.h"

namespace baton {

SchedulerConfig SchedulerConfigFor(const proto::Run& run);

// `rewards` holds whole groups, one after another. `method` is a value of train.advantage. A masked rollout has no
// reward here: it gets no advantage, and is no part of any baseline.
std::vector<float> Advantages(const std::vector<std::optional<double>>& rewards, int group_size,
                              std::string_view method);

// For `step` from 1 to `steps`: a linear warm-up, then `schedule`, which if not "constant" falls toward a tenth.
double LearningRate(double peak, int64_t step, int64_t steps, int64_t warmup_steps, std::string_view schedule);

// The record of `plan`, with the metrics of its rollouts, whose verdicts must be committed.
absl::StatusOr<proto::Update> DescribeUpdate(const PlannedUpdate& plan, const proto::Run& run, const Ledger& ledger);

// The batch of an update, the first time and whenever it is redone. Token ids go from the ledger to the trainer as they
// were sampled.
absl::StatusOr<proto::Batch> BuildBatch(const proto::Update& update, const Ledger& ledger);

}  // namespace baton
