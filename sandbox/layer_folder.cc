#include "sandbox/layer_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::sandbox {
namespace {

// Invalid if the entry is no longer what it was a moment ago.
absl::StatusOr<UniqueFd> OpenEntry(int folder, const std::string& name, int flags) {
  UniqueFd fd(::openat(folder, name.c_str(), flags | O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOATIME | O_CLOEXEC));
  if (fd.valid() || errno == ENOENT || errno == ELOOP || errno == ENOTDIR || errno == ENXIO) return fd;
  return ErrnoError("cannot open a sandbox's file");
}

class HostFolder final : public LayerFolder {
 public:
  HostFolder(UniqueFd folder, uid_t owner) : folder_(std::move(folder)), owner_(owner) {}

  absl::StatusOr<std::vector<std::string>> List() override {
    const int copy = ::fcntl(folder_.get(), F_DUPFD_CLOEXEC, 0);
    DIR* stream = copy < 0 ? nullptr : ::fdopendir(copy);
    if (stream == nullptr) return ErrnoError("cannot list a sandbox's folder");
    std::vector<std::string> names;
    // A confined sandbox's folder has no bound of its own.
    int64_t bytes = 0;
    for (const dirent* entry = nullptr; bytes <= kMaxNameBytes && (entry = ::readdir(stream)) != nullptr;) {
      const std::string_view name = entry->d_name;
      if (name != "." && name != "..") bytes += std::ssize(names.emplace_back(name)) + 1;
    }
    ::closedir(stream);
    std::ranges::sort(names);
    return names;
  }

  std::optional<struct stat> Describe(const std::string& name) override {
    struct stat info{};
    const bool is_there = ::fstatat(folder_.get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) == 0;
    return is_there && info.st_uid == owner_ ? std::optional(info) : std::nullopt;
  }

  absl::StatusOr<std::unique_ptr<LayerFolder>> Open(const std::string& name) override {
    ASSIGN_OR_RETURN(UniqueFd child, OpenEntry(folder_.get(), name, O_DIRECTORY));
    return child.valid() ? std::make_unique<HostFolder>(std::move(child), owner_) : nullptr;
  }

  absl::StatusOr<std::string> Read(const std::string& name, const struct stat& info) override {
    std::string bytes(info.st_size, '\0');
    ssize_t count = 0;
    if (S_ISLNK(info.st_mode)) {
      count = ::readlinkat(folder_.get(), name.c_str(), bytes.data(), bytes.size());
    } else {
      ASSIGN_OR_RETURN(const UniqueFd fd, OpenEntry(folder_.get(), name, 0));
      count = ::pread(fd.get(), bytes.data(), bytes.size(), 0);  // Fails on anything but a regular file.
    }
    bytes.resize(std::max<ssize_t>(count, 0));
    return bytes;
  }

  bool IsOpaque() override {
    char value = 0;
    return ::fgetxattr(folder_.get(), "user.overlay.opaque", &value, 1) == 1 && value == 'y';
  }

 private:
  const UniqueFd folder_;
  const uid_t owner_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<LayerFolder>> OpenHostLayer(int layer) {
  UniqueFd folder(::fcntl(layer, F_DUPFD_CLOEXEC, 0));
  struct stat info{};
  if (!folder.valid() || ::lseek(folder.get(), 0, SEEK_SET) != 0 || ::fstat(folder.get(), &info) != 0) {
    return ErrnoError("cannot read a sandbox's layer");
  }
  return std::make_unique<HostFolder>(std::move(folder), info.st_uid);
}

}  // namespace baton::sandbox
