#include "sandbox/confined/trees.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace baton::confined {
namespace {

mode_t ModeOfCopy(mode_t mode, uid_t owner) {
  if (owner != 0) return mode & (S_ISVTX | ACCESSPERMS);
  return S_ISDIR(mode) || (mode & S_IXUSR) != 0 ? 0755 : 0644;
}

bool CopyFile(const ImageEntry& entry, int root, uid_t owner) {
  const UniqueFd source(::open(entry.source.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!source.valid()) return false;
  const UniqueFd copy(::openat(root, entry.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!copy.valid()) return false;
  for (int64_t left = entry.size; left > 0;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::sendfile(copy.get(), source.get(), nullptr, left));
    if (count < 0) return false;
    left = count == 0 ? 0 : left - count;
  }
  // Python's bytecode is valid only while its source keeps its time.
  const timespec times[] = {entry.modified, entry.modified};
  return ::fchown(copy.get(), owner, owner) == 0 && ::fchmod(copy.get(), ModeOfCopy(entry.mode, owner)) == 0 &&
         ::futimens(copy.get(), times) == 0;
}

bool CopyLink(const ImageEntry& entry, int root, uid_t owner) {
  return ::symlinkat(entry.source.c_str(), root, entry.path.c_str()) == 0 &&
         ::fchownat(root, entry.path.c_str(), owner, owner, AT_SYMLINK_NOFOLLOW) == 0;
}

// Removes all that is not a folder, and returns the names of the rest.
absl::StatusOr<std::vector<std::string>> RemoveFiles(int folder) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListNames(folder));
  std::erase_if(names, [&](const std::string& name) { return ::unlinkat(folder, name.c_str(), 0) == 0; });
  return names;
}

}  // namespace

absl::StatusOr<UniqueFd> OpenFolder(int parent, const std::string& path) {
  UniqueFd folder(::openat(parent, path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder.valid()) return ErrnoError("cannot open the folder " + path);
  return folder;
}

absl::StatusOr<UniqueFd> MakeFolder(int parent, const std::string& path, mode_t mode, uid_t owner) {
  if (::mkdirat(parent, path.c_str(), 0700) != 0) return ErrnoError("cannot create the folder " + path);
  ASSIGN_OR_RETURN(UniqueFd folder, OpenFolder(parent, path));
  if (::fchown(folder.get(), owner, owner) != 0 || ::fchmod(folder.get(), mode) != 0) {
    return ErrnoError("cannot set the owner of " + path);
  }
  return folder;
}

absl::StatusOr<std::vector<std::string>> ListNames(int folder) {
  ASSIGN_OR_RETURN(UniqueFd own, OpenFolder(folder, "."));
  DIR* stream = ::fdopendir(own.get());
  if (stream == nullptr) return ErrnoError("cannot list a folder");
  own.Release();
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(stream)) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
  }
  ::closedir(stream);
  return names;
}

absl::Status RemoveTree(int parent, const std::string& name) {
  if (::unlinkat(parent, name.c_str(), 0) == 0 || errno == ENOENT) return absl::OkStatus();
  // One folder is open at a time. Each level lists the folders left in it, the one being emptied last.
  std::vector<std::vector<std::string>> levels = {{name}};
  ASSIGN_OR_RETURN(UniqueFd at, OpenFolder(parent, "."));
  while (!levels.front().empty()) {
    if (levels.back().empty()) {
      levels.pop_back();
      ASSIGN_OR_RETURN(at, OpenFolder(at.get(), ".."));
      if (::unlinkat(at.get(), levels.back().back().c_str(), AT_REMOVEDIR) != 0) {
        return ErrnoError("cannot remove a folder of " + name);
      }
      levels.back().pop_back();
    } else if (::unlinkat(at.get(), levels.back().back().c_str(), AT_REMOVEDIR) == 0) {
      levels.back().pop_back();
    } else {
      ASSIGN_OR_RETURN(at, OpenFolder(at.get(), levels.back().back()));
      ASSIGN_OR_RETURN(levels.emplace_back(), RemoveFiles(at.get()));
    }
  }
  return absl::OkStatus();
}

absl::Status CopyEntries(const std::vector<ImageEntry>& entries, int root, uid_t owner) {
  for (const ImageEntry& entry : entries) {
    if (S_ISDIR(entry.mode)) {
      RETURN_IF_ERROR(MakeFolder(root, entry.path, ModeOfCopy(entry.mode, owner), owner).status());
    } else if (!(S_ISLNK(entry.mode) ? CopyLink : CopyFile)(entry, root, owner)) {
      return ErrnoError("cannot copy the image's /" + entry.path);
    }
  }
  return absl::OkStatus();
}

absl::Status LinkTree(int source, int target) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames(source));
  for (const std::string& name : names) {
    if (::linkat(source, name.c_str(), target, name.c_str(), 0) == 0) continue;
    absl::Status not_linked = ErrnoError("cannot link the image's " + name);
    const absl::StatusOr<UniqueFd> from = OpenFolder(source, name);
    if (!from.ok()) return not_linked;
    ASSIGN_OR_RETURN(const UniqueFd to, MakeFolder(target, name, 0755, 0));
    RETURN_IF_ERROR(LinkTree(from->get(), to.get()));
  }
  return absl::OkStatus();
}

}  // namespace baton::confined
