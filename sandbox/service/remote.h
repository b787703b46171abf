// A sandbox service on another machine, as one of its owners sees it.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton::sandbox {

// Thread-safe.
class RemoteService {
 public:
  // `address` is "http://HOST:PORT", or "HOST:PORT" with either of the service's ports. Nothing is contacted yet.
  static absl::StatusOr<std::unique_ptr<RemoteService>> Create(const std::string& address, std::string key,
                                                               std::string owner);

  // A connected channel, or Unavailable after `patience`. A service that restarts may come back on another gRPC port,
  // so it is asked for that whenever the connection has been lost.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect(absl::Duration patience);

  // Adds the key and the owner.
  void Identify(grpc::ClientContext& call) const;

 private:
  RemoteService() = default;

  absl::StatusOr<std::shared_ptr<grpc::Channel>> TryToConnect();
  absl::StatusOr<std::string> FindGrpcEndpoint() const;

  std::string address_;
  std::string host_;  // An IPv6 address is in brackets.
  std::string port_;
  bool is_url_ = false;
  std::string key_;
  std::string owner_;

  absl::Mutex mutex_;
  std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
  absl::Status last_failure_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_try_ ABSL_GUARDED_BY(mutex_);  // When it ended.
};

}  // namespace baton::sandbox
