// A worker's life: it takes a lease, loads the model, and runs its roles until the job ends.
#pragma once

#include <grpcpp/client_context.h>

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "inference/inference_role.h"
#include "proto/worker.grpc.pb.h"
#include "tools/worker/device_queue.h"
#include "trainer/trainer_role.h"

namespace baton {

struct WorkerOptions {
  std::string coordinator;  // "unix:/path"
  bool inference = false;
  bool trainer = false;
  absl::Duration join_timeout = absl::Seconds(30);
};

// All tensor work happens on the thread that calls Run, so there is one model and one team of compute threads, and the
// roles take turns by construction. Other threads only wait on the coordinator: for heartbeats, commands and batches.
class Worker {
 public:
  explicit Worker(WorkerOptions options);

  // Waits for the trainer's call in progress, which the coordinator ends once the lease has lapsed.
  ~Worker();

  // Call it once. OK when the coordinator ends the job. BadInput if the job's model or limits cannot be used. Any
  // other error means that the coordinator, the lease or the device was lost.
  absl::Status Run();

 private:
  absl::Status Join();
  void KeepLease();
  absl::Status LoadModel();
  absl::Status StartInference();
  void ReadCommands();
  void Train();
  absl::Status TakeTurn(WeightUpdate update);
  absl::Status RunDevice();
  void End(const absl::Status& status);

  bool trains() const { return options_.trainer && lease_.spec().has_trainer(); }

  const WorkerOptions options_;
  const std::unique_ptr<proto::Coordinator::Stub> coordinator_;
  proto::Lease lease_;
  DeviceQueue device_;
  absl::Notification stopping_;
  grpc::ClientContext stream_context_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::InferenceReport, proto::InferenceCommand>> stream_;
  std::vector<std::thread> threads_;

  // For the device's thread alone.
  std::unique_ptr<Model> model_;
  std::unique_ptr<InferenceRole> inference_;  // Null without that role.
  int serving_threads_ = 1;
  int training_threads_ = 1;
  bool ended_ = false;
};

}  // namespace baton
