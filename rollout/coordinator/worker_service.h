// Carries the workers' gRPC calls onto the coordinator's loop, and replies once their writes are durable.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/worker.pb.h"
#include "rollout/coordinator/commit_loop.h"
#include "rollout/coordinator/inference_pool.h"
#include "rollout/coordinator/leases.h"
#include "rollout/coordinator/trainer_desk.h"

namespace baton {

// What the calls of proto/worker.proto do. All run on the loop thread, and all but Join only under a lease.
class WorkerCalls {
 public:
  virtual ~WorkerCalls() = default;

  virtual absl::StatusOr<proto::Lease> Join(const proto::JoinRequest& request) = 0;
  virtual Leases& leases() = 0;
  virtual void EndLease(uint64_t epoch) = 0;
  virtual void OnStreamOpened(uint64_t epoch, InferencePool::Stream stream) = 0;
  virtual void OnReport(uint64_t epoch, const proto::InferenceReport& report) = 0;
  virtual absl::StatusOr<proto::RewindReply> Rewind(const proto::RewindRequest& request) = 0;
  virtual void LeaseBatch(uint64_t epoch, TrainerDesk::OnBatch on_batch) = 0;
  virtual absl::StatusOr<proto::Acknowledged> CommitStep(const proto::CommitStepRequest& request) = 0;
  virtual absl::StatusOr<proto::WeightVersion> PublishWeights(const proto::PublishWeightsRequest& request) = 0;
  virtual absl::StatusOr<proto::KeptCheckpoints> ReportCheckpoint(const proto::ReportCheckpointRequest& request) = 0;
};

// Destroy it only after the loop has stopped turning; calls still in progress are then cancelled.
class WorkerService {
 public:
  static absl::StatusOr<std::unique_ptr<WorkerService>> Start(const std::string& address, CommitLoop& loop,
                                                              WorkerCalls& calls);
  virtual ~WorkerService() = default;
};

}  // namespace baton
