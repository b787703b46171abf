#include "storage/blob_store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

UniqueFd OpenFolder(const fs::path& path) { return UniqueFd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)); }

absl::Status CheckId(std::string_view id) {
  if (id.size() != 64 || !std::ranges::all_of(id, absl::ascii_isxdigit)) return BadInput("not a blob id: ", id);
  return absl::OkStatus();
}

}  // namespace

fs::path BlobStore::PathOf(std::string_view id) const { return folder_ / id.substr(0, 2) / id; }

absl::StatusOr<std::string> BlobStore::Put(std::string_view bytes) const {
  std::string id = Sha256Hex(bytes);
  const fs::path path = PathOf(id);
  const UniqueFd lock = OpenFolder(folder_);
  ::flock(lock.get(), LOCK_SH);
  const absl::StatusOr<std::string> existing = ReadFile(path, bytes.size());
  const bool intact = existing.ok() && *existing == bytes && ::utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0;
  // An existing blob's bytes were synced before it got its name, but its writer may have died before syncing the name.
  RETURN_IF_ERROR(intact ? SyncPath(path.parent_path()) : WriteFileAtomically(path, bytes));
  RETURN_IF_ERROR(SyncPath(folder_));
  return id;
}

absl::StatusOr<std::string> BlobStore::Get(std::string_view id, uint64_t max_bytes) const {
  RETURN_IF_ERROR(CheckId(id));
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(PathOf(id), max_bytes));
  if (Sha256Hex(bytes) != id) return absl::DataLossError(PathOf(id).string() + " does not match its checksum");
  return bytes;
}

absl::Status BlobStore::Borrow(const BlobStore& owner, std::string_view id) const {
  RETURN_IF_ERROR(CheckId(id));
  const fs::path source = fs::absolute(owner.PathOf(id));
  if (::access(source.c_str(), R_OK) != 0) return ErrnoError("cannot read " + source.string());
  RETURN_IF_ERROR(CreateFolders(PathOf(id).parent_path()));
  if (::symlink(source.c_str(), PathOf(id).c_str()) == 0 || errno == EEXIST) return absl::OkStatus();
  return ErrnoError("cannot create " + PathOf(id).string());
}

absl::Status BlobStore::Collect(const absl::flat_hash_set<std::string>& keep, absl::Time before) const {
  const UniqueFd lock = OpenFolder(folder_);
  if (::flock(lock.get(), LOCK_EX | LOCK_NB) != 0) return absl::OkStatus();
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder_, error), end; !error && entry != end; entry.increment(error)) {
    if (entry.depth() > 0) entry.disable_recursion_pending();  // What lies deeper is a store of its own.
    struct stat info{};
    const fs::path& path = entry->path();
    if (keep.contains(path.filename().string()) || ::lstat(path.c_str(), &info) != 0) continue;
    if (S_ISREG(info.st_mode) && absl::TimeFromTimespec(info.st_mtim) < before && ::unlink(path.c_str()) != 0) {
      return ErrnoError("cannot delete " + path.string());
    }
  }
  return error ? absl::ErrnoToStatus(error.value(), "cannot list " + folder_.string()) : absl::OkStatus();
}

}  // namespace baton
