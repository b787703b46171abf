// A FakeCoordinator that real worker processes can join.
#pragma once

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <cstdint>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "trainer/fake_coordinator.h"

namespace baton {

inline constexpr double kEndlessSeconds = 1e6;

class LeasingCoordinator : public FakeCoordinator {
 public:
  explicit LeasingCoordinator(const proto::WorkerSpec& spec) : spec_(spec) {}

  grpc::Status Join(grpc::ServerContext*, const proto::JoinRequest*, proto::Lease* lease) override {
    lease->set_epoch(++epoch_);
    lease->set_ttl_seconds(kEndlessSeconds);
    *lease->mutable_spec() = spec_;
    return before_reply("Join");
  }

  grpc::Status Heartbeat(grpc::ServerContext* context, const proto::LeaseRef*, proto::HeartbeatReply* reply) override {
    if (notice_sent_) beat_after_notice.Notify();
    while (!context->IsCancelled() && !reply->preempted()) {
      absl::SleepFor(absl::Milliseconds(2));
      reply->set_preempted(preempt && !notice_sent_.exchange(true));
    }
    return grpc::Status::OK;
  }

  std::atomic<bool> preempt = false;
  absl::Notification beat_after_notice;

 private:
  const proto::WorkerSpec& spec_;
  std::atomic<uint64_t> epoch_ = 0;
  std::atomic<bool> notice_sent_ = false;
};

}  // namespace baton
