// The three ways to turn a stored layer into a folder.
#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "sandbox/image/data_server.h"
#include "sandbox/image/local_cache.h"
#include "storage/object_store.h"

namespace baton::image {

struct LoadedLayer {
  LoadedLayer() = default;
  LoadedLayer(const LoadedLayer&) = delete;
  LoadedLayer& operator=(const LoadedLayer&) = delete;
  ~LoadedLayer();

  std::filesystem::path folder;
  bool is_mounted = false;
  std::vector<std::unique_ptr<LocalCache::Pin>> pins;
  std::shared_ptr<const DataServer> server;  // If it is read on demand.
};

// Takes the best way that works here, or the one that $BATON_LAYER_LOADING names. It must outlive what it loads.
// Thread-safe.
class Loader {
 public:
  // See Mounts::Create for `may_mount`.
  static absl::StatusOr<std::unique_ptr<Loader>> Open(const std::string& store, bool may_mount);

  absl::StatusOr<std::unique_ptr<LoadedLayer>> Load(const std::string& digest);

  ObjectStore& objects() { return *objects_; }
  LocalCache& cache() { return *cache_; }

 private:
  enum Way { kOnDemand, kEager, kUnpacked };  // Best first.

  Loader() = default;
  absl::Status PrepareToMount();
  absl::StatusOr<std::shared_ptr<const DataServer>> LiveServer();
  std::filesystem::path NewMountPoint();
  absl::Status Unpack(const std::string& digest, LoadedLayer& loaded);
  absl::Status Mount(const std::string& digest, Way way, LoadedLayer& loaded);

  std::string store_;
  bool may_mount_ = false;
  std::unique_ptr<ObjectStore> objects_;
  std::unique_ptr<LocalCache> cache_;
  std::atomic<Way> way_ = kOnDemand;
  std::atomic<bool> is_settled_ = false;  // The way was asked for, or has worked.
  std::atomic<int64_t> mount_points_ = 0;
  absl::Mutex mutex_;
  std::shared_ptr<const DataServer> server_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::image
