// Containers that are started before anyone asks for them. Each is used once.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "sandbox/container/backend.h"

namespace baton::sandbox {

// It keeps a few containers for each of the blueprints that were asked for last. Thread-safe.
class WarmPool {
 public:
  // `backend` must outlive the pool.
  explicit WarmPool(container::Backend& backend) : backend_(backend) {}
  ~WarmPool();

  // Starts one if none is ready. `layers` keeps the blueprint's folders in place, and is held while any container
  // waits.
  absl::StatusOr<std::unique_ptr<container::Container>> Take(const container::Blueprint& blueprint,
                                                             std::shared_ptr<void> layers);

 private:
  struct Shelf {
    container::Blueprint blueprint;
    std::shared_ptr<void> layers;
    std::deque<std::unique_ptr<container::Container>> ready;
  };

  void Refill();

  container::Backend& backend_;
  absl::Mutex mutex_;
  std::list<Shelf> shelves_ ABSL_GUARDED_BY(mutex_);  // The latest first.
  bool has_gaps_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread refiller_;  // Started by the first Take.
};

}  // namespace baton::sandbox
