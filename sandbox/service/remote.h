// Reaching a sandbox service or a gateway.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton::sandbox {

struct RemoteAddress {
  // "https://HOST:PORT"; "http://HOST:PORT", for this machine only; or "HOST:PORT" with either of the service's ports,
  // which means TLS for another machine and whenever the caller `has_authorities` to trust.
  static absl::StatusOr<RemoteAddress> Parse(const std::string& text, bool has_authorities);

  // With `ip` in place of the host, if there is one.
  std::string Url() const;

  std::string host;  // What the certificate must be good for. An IPv6 address is in brackets.
  int port = 0;
  bool has_tls = false;
  bool may_be_grpc = false;
  std::string ip;  // One of the host's addresses, or empty for any.
};

// Thread-safe.
class Remote {
 public:
  // `authorities` is PEM text, or empty for the system's. Nothing is contacted yet.
  Remote(RemoteAddress address, std::string authorities)
      : address_(std::move(address)), authorities_(std::move(authorities)) {}

  // A connected channel, or Unavailable within 10 s. A service that restarts may come back on another gRPC port, so it
  // is asked for that whenever the connection has been lost.
  absl::StatusOr<std::shared_ptr<grpc::Channel>> Connect();
  // It does not wait for an attempt that is in progress.
  bool HasFailedLately() const;

 private:
  absl::StatusOr<std::shared_ptr<grpc::Channel>> TryToConnect() const;
  absl::StatusOr<int> FindGrpcPort() const;

  const RemoteAddress address_;
  const std::string authorities_;

  absl::Mutex mutex_;
  absl::StatusOr<std::shared_ptr<grpc::Channel>> outcome_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_try_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();  // When it ended.
  std::atomic<int64_t> shunned_until_ = 0;                              // In seconds of MonotonicNow.
};

// A service, or the replicas of a gateway, of which one is used until it fails. Thread-safe.
class RemoteService {
 public:
  struct Connection {
    std::shared_ptr<grpc::Channel> channel;
    size_t replica = 0;
  };

  // `addresses` are separated by commas.
  static absl::StatusOr<std::unique_ptr<RemoteService>> Create(const std::string& addresses,
                                                               const std::string& authorities);

  const std::string& addresses() const { return addresses_; }
  size_t replicas() const { return replicas_.size(); }

  // Unavailable once every replica has been tried and `patience` is spent.
  absl::StatusOr<Connection> Connect(absl::Duration patience);

  // Later calls go to the next replica first.
  void PassOver(size_t replica) { current_.compare_exchange_strong(replica, (replica + 1) % replicas_.size()); }

 private:
  RemoteService() = default;

  std::string addresses_;
  std::vector<std::unique_ptr<Remote>> replicas_;
  std::atomic<size_t> current_ = 0;
};

// Does nothing if `key` is empty.
void AddKey(grpc::ClientContext& call, const std::string& key);

}  // namespace baton::sandbox
