// Training the parameters of V4.1 that only steer selections, and so get no gradient from the language loss.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "model/model.h"
#include "proto/worker.pb.h"

namespace baton {

// Makes the indexers trainable if `spec` gives them a loss, and the routers' biases if it balances them. The biases
// never get a gradient; being trainable, they are saved and copied into a reference like all else that changes.
// BadInput if the model lacks what `spec` asks for.
absl::Status EnableSteering(const Model& model, const proto::TrainerSpec& spec);

// Moves each expert's bias by `rate`: up if fewer tokens chose it than the mean of its layer, and down if more.
// `loads` is [MoE layers, experts]. Returns the largest load over its layer's mean.
double BalanceRouters(const Model& model, std::span<const int64_t> loads, float rate);

}  // namespace baton
