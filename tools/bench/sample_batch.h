#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "inference/engine.h"
#include "proto/worker.pb.h"

namespace baton {

// Stands in for the coordinator on one-turn episodes: samples `requests`, which are not empty and share their sampling
// settings, and returns a policy batch with a sequence for each. Advantages are left at 0.
absl::StatusOr<proto::Batch> SampleBatch(Engine& engine, std::span<const proto::GenerateRequest> requests);

}  // namespace baton
