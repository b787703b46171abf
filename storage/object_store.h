// Named objects in a folder or an S3 bucket that many machines may share.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton {

struct ListedObject {
  std::string name;  // Without its folder.
  int64_t bytes = 0;
  absl::Time written;  // By the store's clock, and perhaps rounded down to a second.
};

// A key is "folder/name". Errors are NotFound for a missing object, and otherwise Unavailable. Thread-safe.
class ObjectStore {
 public:
  // `location` is a folder or "s3://bucket/prefix"; InvalidArgument if it or a setting is malformed. Touches nothing.
  static absl::StatusOr<std::unique_ptr<ObjectStore>> Open(const std::string& location);

  virtual ~ObjectStore() = default;

  // Readers see the old object or the new one, and after success it is durable.
  virtual absl::Status Put(const std::string& key, std::string_view bytes) = 0;
  // Writes an empty object, for the sake of its time. It is tried once, and is not durable.
  virtual absl::Status Mark(const std::string& key) = 0;
  // Removes a mark, likewise.
  virtual void Unmark(const std::string& key) = 0;
  // Fewer than `max_bytes` if the object ends sooner.
  virtual absl::StatusOr<std::string> Get(const std::string& key, int64_t offset, int64_t max_bytes) = 0;
  virtual absl::StatusOr<std::vector<ListedObject>> List(const std::string& folder) = 0;
  // A missing object is not an error.
  virtual absl::Status Delete(const std::string& key) = 0;
};

// For how long a failing store is retried: $BATON_STORE_PATIENCE_SECONDS, or else 15 s.
absl::StatusOr<absl::Duration> StorePatience();

}  // namespace baton
