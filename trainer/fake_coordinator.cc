#include "trainer/fake_coordinator.h"

#include "base/testing.h"

namespace baton {

grpc::Status FakeCoordinator::Rewind(grpc::ServerContext*, const proto::RewindRequest* request,
                                     proto::RewindReply* reply) {
  return Answer("Rewind", request->epoch(), [&] {
    if (!request->damaged().empty()) {
      EXPECT_EQ(request->damaged(), checkpoints.back().name());
      checkpoints.pop_back();
      damage.push_back(request->damage());
    }
    if (!checkpoints.empty()) *reply->mutable_checkpoint() = checkpoints.back();
    *reply->mutable_kept() = Kept();
    reply->set_write_weights(write_weights);
    updates = reply->checkpoint().updates();
  });
}

grpc::Status FakeCoordinator::LeaseBatch(grpc::ServerContext*, const proto::LeaseRef* lease,
                                         proto::LeaseBatchReply* reply) {
  return Answer("LeaseBatch", lease->epoch(), [&] {
    if (updates < std::ssize(batches)) *reply->mutable_batch() = batches[updates];
    reply->set_checkpoint((updates + 1) % checkpoint_every == 0);
    reply->set_write_weights(write_weights);
  });
}

grpc::Status FakeCoordinator::CommitStep(grpc::ServerContext*, const proto::CommitStepRequest* request,
                                         proto::Acknowledged*) {
  return Answer("CommitStep", request->epoch(), [&] {
    EXPECT_EQ(request->update(), ++updates);
    metrics[updates] = {request->metrics().begin(), request->metrics().end()};
  });
}

grpc::Status FakeCoordinator::PublishWeights(grpc::ServerContext*, const proto::PublishWeightsRequest* request,
                                             proto::WeightVersion* reply) {
  return Answer("PublishWeights", request->epoch(), [&] {
    EXPECT_EQ(request->weights().updates(), updates);
    *reply = published = request->weights();
    checksums[updates].insert(published.checksum());
  });
}

grpc::Status FakeCoordinator::ReportCheckpoint(grpc::ServerContext*, const proto::ReportCheckpointRequest* request,
                                               proto::KeptCheckpoints* reply) {
  return Answer("ReportCheckpoint", request->epoch(), [&] {
    EXPECT_EQ(request->checkpoint().updates(), updates);
    checkpoints.push_back(request->checkpoint());
    if (checkpoints.size() > checkpoints_kept) checkpoints.erase(checkpoints.begin());
    *reply = Kept();
  });
}

grpc::Status FakeCoordinator::Answer(std::string_view call, uint64_t epoch, const std::function<void()>& take_effect) {
  {
    const absl::MutexLock lock(mutex_);
    if (call == "Rewind") trainer_epoch_ = epoch;
    if (epoch != trainer_epoch_) return {grpc::FAILED_PRECONDITION, "lease lost"};
    take_effect();
  }
  return before_reply(call);
}

proto::KeptCheckpoints FakeCoordinator::Kept() const {
  proto::KeptCheckpoints kept;
  for (const proto::Checkpoint& checkpoint : checkpoints) kept.add_names(checkpoint.name());
  return kept;
}

}  // namespace baton
