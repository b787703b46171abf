#include "sandbox/image/unpack.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>

#include "base/status.h"
#include "base/unique_fd.h"
#include "sandbox/image/draft.h"

namespace baton::image {
namespace {

absl::Status Check(bool succeeded) { return succeeded ? absl::OkStatus() : ErrnoError("cannot create it"); }

absl::Status CreateFromData(int folder, const char* path, int64_t size, NextData next) {
  const UniqueFd file(::openat(folder, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  RETURN_IF_ERROR(Check(file.valid() && ::ftruncate(file.get(), size) == 0));
  const int64_t padded = RoundUp(size, kBlockBytes);
  for (int64_t done = 0; done < padded;) {
    ASSIGN_OR_RETURN(const std::string_view bytes, next(padded - done));
    RETURN_IF_ERROR(WriteSparselyAt(file.get(), done, bytes.substr(0, std::max<int64_t>(size - done, 0))));
    done += std::ssize(bytes);
  }
  return absl::OkStatus();
}

// Every path is made of names that this has itself created as folders, so none can lead through a link.
class TreeWriter {
 public:
  TreeWriter(const proto::Layer& layer, int root) : layer_(layer), root_(root) {}

  absl::Status Create(uint32_t index, const std::string& path, NextData next) {
    const Entry& entry = layer_.entries(index);
    switch (entry.kind()) {
      case Entry::FOLDER:
        RETURN_IF_ERROR(Check(::mkdirat(root_, path.c_str(), 0700) == 0));
        if (entry.opaque()) RETURN_IF_ERROR(SetAttribute(path, "user.overlay.opaque", "y"));
        // Without it, an overlay lists the whiteouts of a folder that only one layer has.
        if (with_whiteouts_[index]) SetAttribute(path, "user.overlay.origin", "").IgnoreError();
        return absl::OkStatus();
      case Entry::FILE:
        return CreateFromData(root_, path.c_str(), entry.size(), next);
      case Entry::SYMLINK:
        return Check(::symlinkat(entry.target().c_str(), root_, path.c_str()) == 0);
      case Entry::HARD_LINK:
        return Check(::linkat(root_, PathOf(layer_, entry.same_as()).c_str(), root_, path.c_str(), 0) == 0);
      default:
        return CreateWhiteout(entry, path);
    }
  }

  absl::Status SetModeAndTime(const Entry& entry, const std::string& path) const {
    if (entry.kind() == Entry::HARD_LINK || entry.kind() == Entry::WHITEOUT) return absl::OkStatus();
    const timespec time{entry.mtime_seconds(), entry.mtime_nanos()};
    const timespec times[2] = {time, time};
    return Check(::utimensat(root_, path.c_str(), times, AT_SYMLINK_NOFOLLOW) == 0 &&
                 (entry.kind() == Entry::SYMLINK || ::fchmodat(root_, path.c_str(), entry.mode(), 0) == 0));
  }

 private:
  absl::Status SetAttribute(const std::string& path, const char* name, std::string_view value) const {
    const UniqueFd file(::openat(root_, path.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (file.valid() && ::fsetxattr(file.get(), name, value.data(), value.size(), 0) == 0) return absl::OkStatus();
    return ErrnoError("BATON_SCRATCH must name a local folder that allows extended attributes");
  }

  absl::Status CreateWhiteout(const Entry& entry, const std::string& path) const {
    if (layer_.entries(entry.parent()).opaque() || ::mknodat(root_, path.c_str(), S_IFCHR, 0) == 0)
      return absl::OkStatus();
    // A folder that is itself on an overlay, as in Docker, refuses them. Linux 6.8 has a second form for that.
    RETURN_IF_ERROR(Check(errno == EPERM && ::mknodat(root_, path.c_str(), S_IFREG | 0600, 0) == 0));
    RETURN_IF_ERROR(SetAttribute(path, "user.overlay.whiteout", "y"));
    return SetAttribute(PathOf(layer_, entry.parent()), "user.overlay.opaque", "x");
  }

  const proto::Layer& layer_;
  const int root_;
  const std::vector<bool> with_whiteouts_ = FoldersWithWhiteouts(layer_);
};

}  // namespace

absl::StatusOr<int64_t> UnpackTree(const proto::Layer& layer, NextData next, const std::filesystem::path& path,
                                   std::optional<uint32_t> owner) {
  const UniqueFd root(::mkdir(path.c_str(), 0700) == 0 ? ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1);
  if (!root.valid()) return ErrnoError("cannot create " + path.string());
  TreeWriter writer(layer, root.get());
  int64_t bytes = DataBytes(layer);
  for (int index = 1; index < layer.entries_size(); ++index) {
    const std::string name = PathOf(layer, index);
    RETURN_IF_ERROR(WithContext(writer.Create(index, name, next), "cannot unpack /" + name));
    constexpr int64_t kInodeBytes = 256;
    bytes += layer.entries(index).kind() == Entry::FOLDER ? kBlockBytes : kInodeBytes;
  }
  const uint32_t id = owner.value_or(0);
  const bool is_given = owner.has_value() && ::fchown(root.get(), id, id) == 0;
  // Children first, as a folder's mode may lock us out.
  for (int index = layer.entries_size() - 1; index >= 0; --index) {
    const std::string name = PathOf(layer, index);
    if (is_given && ::fchownat(root.get(), name.c_str(), id, id, AT_SYMLINK_NOFOLLOW) != 0)
      return ErrnoError("cannot unpack /" + name);
    RETURN_IF_ERROR(WithContext(writer.SetModeAndTime(layer.entries(index), name), "cannot unpack /" + name));
  }
  return bytes;
}

absl::StatusOr<int64_t> UnpackData(const proto::Layer& layer, NextData next, const std::filesystem::path& path) {
  const int64_t bytes = DataBytes(layer);
  RETURN_IF_ERROR(WithContext(CreateFromData(AT_FDCWD, path.c_str(), bytes, next), "cannot fetch a layer's data"));
  return bytes;
}

}  // namespace baton::image
