// Immutable files named by their content.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton {

// A folder that any number of processes may share. A blob's id is the hex SHA-256 of its bytes. Thread-safe.
class BlobStore {
 public:
  explicit BlobStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Returns the id once the blob is synced to disk. A damaged copy is replaced.
  absl::StatusOr<std::string> Put(std::string_view bytes) const;

  // NotFound if there is no such blob; DataLoss if its bytes do not match its id; OutOfRange if it is larger than
  // `max_bytes`.
  absl::StatusOr<std::string> Get(std::string_view id, uint64_t max_bytes = UINT64_MAX) const;

  // Makes a blob of `owner` readable here, for as long as it stays there, without copying it. NotFound if it is gone.
  absl::Status Borrow(const BlobStore& owner, std::string_view id) const;

  // Deletes the blobs that are not in `keep` and were last Put before `before`, which spares those whose ids are still
  // on their way to a record. It does nothing while a Put is in progress.
  absl::Status Collect(const absl::flat_hash_set<std::string>& keep, absl::Time before) const;

 private:
  std::filesystem::path PathOf(std::string_view id) const;

  std::filesystem::path folder_;
};

}  // namespace baton
