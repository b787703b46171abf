#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/image/local_cache.h"
#include "sandbox/image/packs.h"
#include "storage/object_store.h"

namespace baton::image {

// Verified chunks from memory, the local cache or the store. Thread-safe.
class ChunkFetcher {
 public:
  ChunkFetcher(ObjectStore& objects, LocalCache& cache, absl::Duration patience)
      : objects_(objects), cache_(cache), patience_(patience) {}

  // Readers of one chunk share one fetch, which is retried for the time of `patience`.
  absl::StatusOr<std::shared_ptr<const std::string>> Get(const ChunkTable& table, int64_t chunk);

 private:
  using Result = absl::StatusOr<std::shared_ptr<const std::string>>;
  struct Recent {
    std::shared_future<Result> result;
    absl::Time used;
    absl::Time expires = absl::InfiniteFuture();
  };

  absl::StatusOr<std::string> Load(const ChunkTable& table, int64_t chunk);
  absl::StatusOr<std::string> Fetch(const ChunkTable& table, int64_t chunk);

  ObjectStore& objects_;
  LocalCache& cache_;
  const absl::Duration patience_;
  absl::Mutex mutex_;
  std::map<std::string, Recent> recent_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::vector<int64_t>> pack_bounds_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::image
