// The ranks other than 0. They never meet the coordinator, and do what rank 0 tells them.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "model/model.h"
#include "proto/worker.pb.h"
#include "tools/worker/worker_options.h"

namespace baton {

// A follower's whole life. It returns only an error, and the process must then end.
absl::Status FollowRankZero(const WorkerOptions& options);

// The rest is for rank 0. This comes first.
void TellFollowers(RankGroup& group, const proto::WorkerSpec& spec);

// LoadPublishedWeights and Model::Checksum, for a model that is divided for serving. Each rank reads its own part.
absl::Status LoadOnAllRanks(const proto::WeightVersion& weights, Model& model);
uint64_t ChecksumOnAllRanks(const Model& model);

}  // namespace baton
