// Loading a job's model, or one rank's part of it, onto a worker's device.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "proto/worker.pb.h"
#include "tools/worker/worker_options.h"

namespace baton {

struct WorkerModel {
  std::unique_ptr<Model> model;
  int serving_threads = 1;
  int training_threads = 1;
};

// All ranks call it together. BadInput if the model, the device or the number of threads cannot be used.
absl::StatusOr<WorkerModel> LoadWorkerModel(proto::WorkerSpec spec, const WorkerOptions& worker);

}  // namespace baton
