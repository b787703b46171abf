// The checkpoints that a run keeps.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Oldest first, with the one that the run branched from.
std::vector<proto::Checkpoint> KeptCheckpoints(const proto::Run& run, const proto::Progress& progress);

// Adds the newest, and forgets those beyond the job's retention.
void KeepCheckpoint(const proto::Checkpoint& checkpoint, const proto::Job& job, proto::Progress& progress);

// Makes the folder's `model` link lead to the last of `kept`, or removes it if there is none.
absl::Status LinkModel(const RunFolder& folder, const std::vector<proto::Checkpoint>& kept);

}  // namespace baton
