// The coordinator's half of the trainer's calls, in memory, for tests.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "proto/worker.grpc.pb.h"

namespace baton {

// Hands out fixed batches, and refuses every trainer but the last to have rewound. Calls may come from several threads;
// use the fields while none is being served, or from `before_reply`.
class FakeCoordinator : public proto::Coordinator::Service {
 public:
  grpc::Status Rewind(grpc::ServerContext*, const proto::RewindRequest* request, proto::RewindReply* reply) override;
  grpc::Status LeaseBatch(grpc::ServerContext*, const proto::LeaseRef* lease, proto::LeaseBatchReply* reply) override;
  grpc::Status CommitStep(grpc::ServerContext*, const proto::CommitStepRequest* request, proto::Acknowledged*) override;
  grpc::Status PublishWeights(grpc::ServerContext*, const proto::PublishWeightsRequest* request,
                              proto::WeightVersion* reply) override;
  grpc::Status ReportCheckpoint(grpc::ServerContext*, const proto::ReportCheckpointRequest* request,
                                proto::KeptCheckpoints* reply) override;

  std::vector<proto::Batch> batches;
  int checkpoint_every = 2;
  size_t checkpoints_kept = 1;
  bool write_weights = false;
  // Runs once a call has taken effect, with the call's name. An error stands for a lost reply.
  std::function<grpc::Status(std::string_view call)> before_reply = [](std::string_view) { return grpc::Status::OK; };

  int64_t updates = 0;
  std::vector<proto::Checkpoint> checkpoints;  // Oldest first.
  std::vector<std::string> damage;
  proto::WeightVersion published;
  std::map<int64_t, std::set<uint64_t>> checksums;  // All that were ever published for each update.
  std::map<int64_t, std::map<std::string, double>> metrics;

 private:
  grpc::Status Answer(std::string_view call, uint64_t epoch, const std::function<void()>& take_effect);
  proto::KeptCheckpoints Kept() const;

  absl::Mutex mutex_;
  uint64_t trainer_epoch_ = 0;
};

}  // namespace baton
