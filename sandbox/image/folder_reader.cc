#include "sandbox/image/folder_reader.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>
#include <utility>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton::image {
namespace {

// The change recorder relies on access times, so they are left alone where that is allowed.
UniqueFd OpenChild(int folder, const std::string& name, int flags) {
  flags |= O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
  const int fd = ::openat(folder, name.c_str(), flags | O_NOATIME);
  return UniqueFd(fd >= 0 || errno != EPERM ? fd : ::openat(folder, name.c_str(), flags));
}

absl::Status Unreadable(std::string_view path) {
  const bool is_input = errno == EACCES || errno == ENOENT || errno == ENOTDIR || errno == ELOOP;
  const absl::Status status = ErrnoError(absl::StrCat("cannot read \"", path.substr(0, 200), "\""));
  return is_input ? BadInput(status.message()) : absl::InternalError(status.message());
}

class FolderScanner {
 public:
  FolderScanner(const FolderOptions& options, uid_t owner)
      : is_writable_layer_(options.is_writable_layer), owner_(owner), budget_(options.max_bytes) {}

  // `prefix` is empty or ends with a slash.
  absl::Status Scan(UniqueFd opened, const std::string& prefix, int depth, DraftNode& node) {
    const std::unique_ptr<DIR, int (*)(DIR*)> folder(opened.valid() ? ::fdopendir(opened.get()) : nullptr, ::closedir);
    if (folder == nullptr) return Unreadable(prefix.empty() ? "." : prefix);
    const int fd = opened.Release();
    char value = 0;
    node.entry.set_opaque(is_writable_layer_ && ::fgetxattr(fd, "user.overlay.opaque", &value, 1) == 1 && value == 'y');
    while (true) {
      errno = 0;
      const dirent* found = ::readdir(folder.get());
      if (found == nullptr) return errno == 0 ? absl::OkStatus() : Unreadable(prefix);
      const std::string name = found->d_name;
      if (name == "." || name == "..") continue;
      const std::string path = prefix + name;
      struct stat info{};
      if (::fstatat(fd, name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0) return Unreadable(path);
      if (is_writable_layer_ && info.st_uid != owner_) continue;
      RETURN_IF_ERROR(WithContext(CheckPathSize(depth + 1, std::ssize(path)), path.substr(0, 200)));
      ASSIGN_OR_RETURN(const std::shared_ptr<DraftNode> child,
                       WithContext(Describe(fd, name, info), path.substr(0, 200)));
      node.children[name] = child;
      if (S_ISDIR(info.st_mode)) RETURN_IF_ERROR(Scan(OpenChild(fd, name, O_DIRECTORY), path + "/", depth + 1, *child));
    }
  }

 private:
  absl::StatusOr<std::shared_ptr<DraftNode>> Describe(int folder, const std::string& name, const struct stat& info) {
    const auto make = [&](Entry::Kind kind) {
      return std::make_shared<DraftNode>(MakeEntry(kind, info.st_mode, info.st_mtim, !is_writable_layer_));
    };
    char target[kMaxPathBytes + 1];
    const ssize_t size = S_ISLNK(info.st_mode) ? ::readlinkat(folder, name.c_str(), target, sizeof target) : 0;
    if (size < 0) return Unreadable(name);
    RETURN_IF_ERROR(budget_.AddEntry(name, {target, static_cast<size_t>(size)}));
    if (S_ISDIR(info.st_mode)) return make(Entry::FOLDER);
    if (size > 0) {
      std::shared_ptr<DraftNode> link = make(Entry::SYMLINK);
      link->entry.set_target(std::string_view(target, size));
      return link;
    }
    if (!S_ISREG(info.st_mode)) {
      // In a writable layer, any special file hides what lies below it, as a whiteout does.
      std::shared_ptr<DraftNode> special = make(Entry::WHITEOUT);
      special->left_out = !is_writable_layer_;
      return special;
    }
    std::shared_ptr<DraftNode> unshared;
    std::shared_ptr<DraftNode>& file = info.st_nlink > 1 ? linked_[{info.st_dev, info.st_ino}] : unshared;
    if (file != nullptr) return file;
    RETURN_IF_ERROR(budget_.AddContent(info.st_size));
    file = make(Entry::FILE);
    file->entry.set_size(info.st_size);
    return file;
  }

  const bool is_writable_layer_;
  const uid_t owner_;
  DraftBudget budget_;
  std::map<std::pair<dev_t, ino_t>, std::shared_ptr<DraftNode>> linked_;
};

// Keeps the last file and its folder open, as files are read in order.
class FolderContent {
 public:
  FolderContent(int root, proto::Layer layer) : root_(root), layer_(std::move(layer)) {}

  absl::Status Read(uint32_t index, int64_t offset, std::span<char> buffer) {
    if (!file_.valid() || index != file_index_) RETURN_IF_ERROR(Open(index));
    absl::Status status = ReadAt(file_.get(), offset, buffer);
    if (status.ok()) return status;
    return WithContext(absl::IsOutOfRange(status) ? BadInput(status.message()) : status, PathOf(layer_, index));
  }

 private:
  absl::Status Open(uint32_t index) {
    const Entry& entry = layer_.entries(index);
    if (!folder_.valid() || entry.parent() != folder_index_) {
      folder_index_ = entry.parent();
      folder_.Reset();
      for (const std::string_view name : absl::StrSplit(PathOf(layer_, folder_index_), '/')) {
        folder_ = OpenChild(folder_.valid() ? folder_.get() : root_, std::string(name), O_DIRECTORY);
        if (!folder_.valid()) return Unreadable(PathOf(layer_, folder_index_));
      }
    }
    file_index_ = index;
    file_ = OpenChild(folder_.get(), entry.name(), 0);
    if (!file_.valid()) return Unreadable(PathOf(layer_, index));
    if (struct stat info{}; ::fstat(file_.get(), &info) == 0 && S_ISREG(info.st_mode)) return absl::OkStatus();
    file_.Reset();
    return BadInput(PathOf(layer_, index), " changed while it was being read");
  }

  const int root_;
  const proto::Layer layer_;
  UniqueFd folder_;
  UniqueFd file_;
  uint32_t folder_index_ = 0;
  uint32_t file_index_ = 0;
};

}  // namespace

absl::StatusOr<Draft> ReadFolder(int folder, const FolderOptions& options) {
  struct stat info{};
  if (::fstat(folder, &info) != 0) return Unreadable(".");
  DraftNode root;
  RETURN_IF_ERROR(FolderScanner(options, info.st_uid).Scan(OpenChild(folder, ".", O_DIRECTORY), "", 0, root));
  std::vector<int64_t> unused;
  Draft draft{ListTree(root, unused)};
  draft.read = std::bind_front(&FolderContent::Read, std::make_shared<FolderContent>(folder, draft.layer));
  return draft;
}

}  // namespace baton::image
