#include "tools/worker/heartbeat.h"

#include <utility>

#include "absl/time/clock.h"
#include "base/rpc.h"
#include "base/status.h"

namespace baton {
namespace {

// When a job ends, this call fails at about the time that the worker's other calls bring the good news.
constexpr absl::Duration kWaitForTheJobsEnd = absl::Milliseconds(200);

}  // namespace

Heartbeat::Heartbeat(proto::Coordinator::Stub& coordinator, const proto::Lease& lease, Listeners listeners)
    : coordinator_(coordinator),
      epoch_(lease.epoch()),
      ttl_(absl::Seconds(lease.ttl_seconds())),
      listeners_(std::move(listeners)),
      thread_(&Heartbeat::Run, this) {}

Heartbeat::~Heartbeat() {
  {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
    if (call_ != nullptr) call_->TryCancel();
  }
  thread_.join();
}

void Heartbeat::Run() {
  absl::StatusOr<proto::HeartbeatReply> reply;
  while ((reply = Beat()).ok()) {
    if (reply->preempted()) listeners_.on_notice();
  }
  const bool stopping = mutex_.LockWhenWithTimeout(absl::Condition(&stopping_), kWaitForTheJobsEnd);
  mutex_.unlock();
  if (!stopping) listeners_.on_lost(WithContext(reply.status(), "the worker lost its lease"));
}

absl::StatusOr<proto::HeartbeatReply> Heartbeat::Beat() {
  const auto call = std::make_shared<grpc::ClientContext>();
  call->set_deadline(absl::ToChronoTime(absl::Now() + ttl_));
  {
    const absl::MutexLock lock(mutex_);
    if (stopping_) return absl::CancelledError();
    call_ = call;
  }
  proto::LeaseRef lease;
  lease.set_epoch(epoch_);
  proto::HeartbeatReply reply;
  RETURN_IF_ERROR(FromGrpc(coordinator_.Heartbeat(call.get(), lease, &reply)));
  return reply;
}

}  // namespace baton
