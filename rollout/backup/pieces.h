// Files as pieces of bounded size, each named by its SHA-256.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/backup.pb.h"
#include "storage/object_store.h"

namespace baton::backup {

// For the one writer of a backup. After an error it must be opened again.
class PieceWriter {
 public:
  // `on_progress` is called for each piece that is read or deleted.
  static absl::StatusOr<std::unique_ptr<PieceWriter>> Open(ObjectStore& store, const std::string& backup,
                                                           std::function<void()> on_progress);

  bool Has(const std::string& sha256) const { return stored_.contains(sha256); }
  bool HasAllOf(const proto::BackupFile& file) const;

  // Begins to store what is new in a file since it was `earlier`, and describes it, but for its path.
  absl::StatusOr<proto::BackupFile> Add(const std::filesystem::path& file, const proto::BackupFile& earlier);

  // Returns once all that was added is durable.
  absl::Status Finish() { return AwaitUploads(0); }

  absl::Status DeleteUnless(absl::FunctionRef<bool(const std::string& sha256)> is_needed);

 private:
  PieceWriter(ObjectStore& store, std::string folder, std::function<void()> on_progress)
      : store_(store), folder_(std::move(folder)), on_progress_(std::move(on_progress)) {}

  absl::Status AwaitUploads(size_t most_left);

  ObjectStore& store_;
  const std::string folder_;
  const std::function<void()> on_progress_;
  absl::flat_hash_set<std::string> stored_;
  std::deque<std::future<absl::Status>> uploads_;
};

// NotFound if there is none, and otherwise as Unseal.
absl::StatusOr<proto::BackupHead> ReadHead(ObjectStore& store, const std::string& backup);

// Writes and syncs `target`. NotFound if a piece is missing, and DataLoss if one is damaged.
absl::Status FetchFile(ObjectStore& store, const std::string& backup, const proto::BackupFile& file,
                       const std::filesystem::path& target);

}  // namespace baton::backup
