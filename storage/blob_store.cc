#include "storage/blob_store.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton {

fs::path BlobStore::PathOf(std::string_view id) const { return folder_ / id.substr(0, 2) / id; }

absl::StatusOr<std::string> BlobStore::Put(std::string_view bytes) const {
  std::string id = Sha256Hex(bytes);
  const fs::path path = PathOf(id);
  const absl::StatusOr<std::string> existing = ReadFile(path, bytes.size());
  const bool intact = existing.ok() && *existing == bytes;
  // An existing blob's bytes were synced before it got its name, but its writer may have died before syncing the name.
  RETURN_IF_ERROR(intact ? SyncPath(path.parent_path()) : WriteFileAtomically(path, bytes));
  RETURN_IF_ERROR(SyncPath(folder_));
  return id;
}

absl::StatusOr<std::string> BlobStore::Get(std::string_view id) const {
  if (id.size() != 64 || !std::ranges::all_of(id, absl::ascii_isxdigit)) return BadInput("not a blob id: ", id);
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(PathOf(id), UINT64_MAX));
  if (Sha256Hex(bytes) != id) return absl::DataLossError(PathOf(id).string() + " does not match its checksum");
  return bytes;
}

}  // namespace baton
