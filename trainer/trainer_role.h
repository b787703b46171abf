// The trainer's side of the worker protocol (proto/worker.proto).
#pragma once

#include <functional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/worker.grpc.pb.h"

namespace baton {

class Model;

// Changes the model's weights, publishes them, and returns the version that the coordinator gave them.
using WeightUpdate = absl::FunctionRef<absl::StatusOr<proto::WeightVersion>()>;

// Runs `update` on the thread that owns the device, with nothing else using the model, and returns its status once it
// has ended. An engine that shares the model must adopt the returned version before it samples again, and must not
// sample again after an error.
using DeviceTurn = std::function<absl::Status(WeightUpdate update)>;

struct TrainerRoleOptions {
  // True when every inference worker reads this very model from memory. Otherwise each version is written to a folder.
  bool shares_model = false;
  DeviceTurn device_turn;
};

// Rewinds `model` to the run's last checkpoint, then trains on the coordinator's batches until there are none left.
// `model` must hold the weights that `lease.spec().model()` names; LoRA adapters are added here. Blocks. The caller
// keeps the lease alive. Any error, a lost coordinator or lease included, ends the role; a new worker takes over.
absl::Status RunTrainerRole(proto::Coordinator::Stub& coordinator, const proto::Lease& lease, Model& model,
                            const TrainerRoleOptions& options);

}  // namespace baton
