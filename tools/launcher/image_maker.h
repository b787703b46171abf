// Fetching and building the images that tasks describe.
#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <set>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/task.pb.h"
#include "sandbox/image/store.h"

namespace baton {

struct NamedImage {
  std::string name;
  image::FoundImage found;
};

// A built image is named after all that went into it, and gets that name only when it is whole. So the store itself
// is the record of what is done, and tasks with the same environment share one image. Thread-safe.
class ImageMaker {
 public:
  struct Totals {
    int64_t fetched = 0;
    int64_t built = 0;
    int64_t base_bytes = 0;  // Unpacked, in the new layers of images that Dockerfiles start from.
    int64_t own_bytes = 0;   // In the other new layers.
  };

  // With `rebuild`, Dockerfiles run again although their images exist. Their unchanged steps are still cached.
  ImageMaker(image::Store& store, bool rebuild) : store_(store), rebuild_(rebuild) {}

  // Does no work. NotFound if some is needed.
  absl::StatusOr<NamedImage> Find(const proto::TaskMachine& machine) { return Get(machine, /*may_work=*/false); }

  // Each image is tried once, however many ask for it. ResourceExhausted if the store's disk is full, which is no fault
  // of the task's.
  absl::StatusOr<NamedImage> Make(const proto::TaskMachine& machine) { return Get(machine, /*may_work=*/true); }

  Totals totals() const;

  // Of the store's disk. INT64_MAX for a bucket.
  int64_t FreeBytes() const;

 private:
  using Work = absl::FunctionRef<absl::Status()>;

  absl::StatusOr<NamedImage> Get(const proto::TaskMachine& machine, bool may_work);
  absl::StatusOr<NamedImage> Fetch(const std::string& reference, bool may_work, bool is_base);
  absl::StatusOr<NamedImage> FromDockerfile(const proto::ImageRecipe& recipe, bool may_work);
  absl::StatusOr<NamedImage> Derive(const std::string& base, const proto::TaskMachine& machine, bool may_work);
  absl::StatusOr<NamedImage> Ensure(const std::string& name, bool may_work, bool is_stale, bool is_base, Work work);
  absl::Status Once(const std::string& name, Work work);
  absl::Status Build(const std::string& name, const proto::ImageRecipe& recipe, const std::string& dockerfile);
  absl::Status CountLayers(const proto::Image& image, int64_t Totals::* bytes);

  image::Store& store_;
  const bool rebuild_;
  mutable absl::Mutex mutex_;
  std::map<std::string, std::shared_future<absl::Status>> attempts_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> known_layers_ ABSL_GUARDED_BY(mutex_);
  Totals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton
