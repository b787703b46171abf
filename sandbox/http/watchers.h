// Watching a folder: as a stream, or by polling.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "sandbox/http/connect_rpc.h"
#include "sandbox/http/session.h"

namespace baton::sandbox::http {

absl::Status StreamChanges(const Session& session, const Fields& request, Outbox& outbox);

// Each is a call to the node that is read only when its client asks, so events wait in gRPC and in the kernel, within
// their bounds. They are the only state of this server, and do not survive it. Thread-safe.
class Watchers {
 public:
  absl::StatusOr<Json> Create(const Session& session, const Fields& request);
  absl::StatusOr<Json> Poll(const Session& session, const Fields& request);
  absl::StatusOr<Json> Remove(const Session& session, const Fields& request);

 private:
  struct Watcher;
  using Key = std::pair<std::string, std::string>;  // The sandbox's unique name, and the watcher's id.

  absl::StatusOr<std::shared_ptr<Watcher>> Find(const Key& key);
  // Forgets those whose sandbox has ended or whose client has stopped asking.
  void Sweep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  std::map<Key, std::shared_ptr<Watcher>> watchers_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_sweep_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::sandbox::http
