// The loss of a batch, and its gradient.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "proto/worker.pb.h"

namespace baton {

// Named as in proto::CommitStepRequest.
using Metrics = std::map<std::string, double>;

// Adds the gradient of the batch's loss to the gradients of the model's trainable parameters, and returns every metric
// but grad_norm. `reference` is what the KL term pulls toward; null for none. Internal for a batch that breaks the
// protocol, which changes nothing, and for a loss that is not finite, which leaves the gradients meaningless. If
// `spec` balances the routers, `expert_loads` gets how many rows chose each expert, [MoE layers, experts].
//
// The ranks of a divided model call it together with the same batch, and each computes a share of it. The gradients,
// metrics and loads are those of the whole. After an error on one rank the others may wait for good.
absl::StatusOr<Metrics> AccumulateGradients(const Model& model, const Model* reference, const proto::Batch& batch,
                                            const proto::TrainerSpec& spec,
                                            std::vector<int64_t>* expert_loads = nullptr);

}  // namespace baton
