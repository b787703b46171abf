// A worker's life: it takes a lease, loads the model, and runs its roles until the job ends.
#pragma once

#include <grpcpp/client_context.h>

#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "inference/inference_role.h"
#include "proto/worker.grpc.pb.h"
#include "tools/worker/device_queue.h"
#include "tools/worker/heartbeat.h"
#include "tools/worker/preemption.h"
#include "tools/worker/worker_options.h"
#include "trainer/trainer_role.h"

namespace baton {

// All computing happens on the thread that calls Run, so there is one model and one team of compute threads, and the
// roles take turns by construction. Other threads wait on the coordinator, and write checkpoints. Of a worker
// with several ranks, this is rank 0.
class Worker {
 public:
  explicit Worker(WorkerOptions options);

  // Waits for the trainer's call in progress, which the coordinator ends once the lease has lapsed.
  ~Worker();

  // Call it once. OK when the coordinator ends the job. BadInput if the job's model or limits cannot be used. Cancelled
  // after a notice, once `leave` has returned. Any other error means that the coordinator, the lease, the device or the
  // disk was lost.
  absl::Status Run();

  // Gives notice, as the coordinator can. Thread-safe; it returns at once.
  void Preempt();

 private:
  absl::Status Work();
  absl::Status Join();
  absl::Status LoadModel();
  absl::Status StartInference();
  void ReadCommands();
  void StartTrainer();
  void Train();
  absl::Status TakeTurn(WeightUpdate update);
  absl::Status RunDevice();
  absl::Status Sample();
  void End(const absl::Status& status);

  bool trains() const { return options_.trainer && lease_.spec().has_trainer(); }

  const WorkerOptions options_;
  const std::unique_ptr<proto::Coordinator::Stub> coordinator_;
  proto::Lease lease_;
  DeviceQueue device_;
  grpc::ClientContext stream_context_;
  std::unique_ptr<grpc::ClientReaderWriter<proto::InferenceReport, proto::InferenceCommand>> stream_;
  std::vector<std::thread> threads_;

  // For the device's thread alone.
  std::unique_ptr<Model> model_;
  std::unique_ptr<InferenceRole> inference_;  // Null without that role.
  int serving_threads_ = 1;
  int training_threads_ = 1;
  bool ended_ = false;

  // Each of these uses those before it, from other threads.
  std::unique_ptr<TrainerRole> trainer_;  // Null without that role.
  Preemption preemption_;
  std::optional<Heartbeat> heartbeat_;
};

}  // namespace baton
