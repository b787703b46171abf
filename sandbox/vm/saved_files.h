// A machine's large, sparse files, in the blob store and between folders.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/machine.pb.h"
#include "storage/blob_store.h"

namespace baton::vm {

using SavedFile = proto::SavedMachine::File;

inline constexpr uint32_t kSavedMachineVersion = 1;

// FailedPrecondition if it is of a newer format, and DataLoss if it is none.
absl::StatusOr<proto::SavedMachine> ParseSavedMachine(std::string_view bytes);

// Stores a stream as it comes.
class StreamSaver {
 public:
  explicit StreamSaver(const BlobStore& blobs) : blobs_(blobs) {}

  absl::Status Append(std::string_view bytes);
  absl::StatusOr<SavedFile> Finish();

 private:
  absl::Status Flush();

  const BlobStore& blobs_;
  std::string pending_;
  SavedFile file_;
};

absl::StatusOr<SavedFile> SaveFile(int fd, const BlobStore& blobs);

// The record may be a client's: DataLoss if a piece is damaged, or lies beyond `max_bytes`.
absl::Status ForEachPiece(const SavedFile& file, const BlobStore& blobs, int64_t max_bytes,
                          absl::FunctionRef<absl::Status(int64_t offset, std::string_view bytes)> use);
// `fd` holds only zeros.
absl::Status LoadFile(const SavedFile& file, const BlobStore& blobs, int64_t max_bytes, int fd);

absl::Status CopyBlobs(const proto::SavedMachine& machine, const BlobStore& from, const BlobStore& to);

// `to` is empty.
absl::Status CopySparseFile(int from, int to);

}  // namespace baton::vm
