// Keeps a worker's lease alive, and hears the coordinator's notice.
#pragma once

#include <grpcpp/client_context.h>

#include <functional>
#include <memory>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "proto/worker.grpc.pb.h"

namespace baton {

// Has a Heartbeat call open at all times, from a thread of its own, on which the listeners are called.
class Heartbeat {
 public:
  struct Listeners {
    std::function<void()> on_notice;                   // The lease is still kept afterwards.
    std::function<void(const absl::Status&)> on_lost;  // At most once.
  };

  // `coordinator` must outlive the heartbeat.
  Heartbeat(proto::Coordinator::Stub& coordinator, const proto::Lease& lease, Listeners listeners);

  // Gives up the lease.
  ~Heartbeat();

 private:
  void Run();
  absl::StatusOr<proto::HeartbeatReply> Beat();

  proto::Coordinator::Stub& coordinator_;
  const uint64_t epoch_;
  const absl::Duration ttl_;
  const Listeners listeners_;
  absl::Mutex mutex_;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::shared_ptr<grpc::ClientContext> call_ ABSL_GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace baton
