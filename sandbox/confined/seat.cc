#include "sandbox/confined/seat.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"
#include "sandbox/confined/trees.h"

namespace baton::confined {
namespace {

// The guest answers opens of these (see descriptor_paths.h), but programs also expect to find something there. A socket
// is no regular file, and fails to open if the guest cannot answer.
absl::Status MakeDescriptorPlaceholders(int dev) {
  constexpr int kDescriptors = 64;  // Bash counts down from 63.
  ASSIGN_OR_RETURN(const UniqueFd folder, MakeFolder(dev, "fd", 0755, 0));
  for (int fd = 0; fd < kDescriptors; ++fd) {
    const std::string name = absl::StrCat(fd);
    if (::mknodat(folder.get(), name.c_str(), S_IFSOCK, 0) != 0 || ::fchmodat(folder.get(), name.c_str(), 0666, 0) != 0)
      return ErrnoError("cannot create /dev/fd/" + name);
  }
  for (const auto& [target, link] : {std::pair{"fd/0", "stdin"}, {"fd/1", "stdout"}, {"fd/2", "stderr"}}) {
    if (::symlinkat(target, dev, link) != 0) return ErrnoError(absl::StrCat("cannot create /dev/", link));
  }
  return absl::OkStatus();
}

absl::Status MakeDevices(int dev) {
  constexpr std::pair<const char*, int> kMemoryDevices[] = {
      {"null", 3}, {"zero", 5}, {"full", 7}, {"random", 8}, {"urandom", 9}};
  for (const auto& [name, minor] : kMemoryDevices) {
    if (::mknodat(dev, name, S_IFCHR, makedev(1, minor)) != 0 || ::fchmodat(dev, name, 0666, 0) != 0) {
      return ErrnoError(absl::StrCat("cannot create /dev/", name));
    }
  }
  return MakeDescriptorPlaceholders(dev);
}

// Gives the user a name, which `whoami`, `ls -l` and ssh need, in the copy of /etc/passwd or /etc/group.
absl::Status AddAccount(const ImagePlan& plan, int root, const std::string& path, const std::string& details) {
  const auto entry = std::ranges::find(plan.copied, path, &ImageEntry::path);
  if (entry == plan.copied.end() || !S_ISREG(entry->mode)) return absl::OkStatus();
  const UniqueFd file(::openat(root, path.c_str(), O_RDWR | O_APPEND | O_CLOEXEC));
  ASSIGN_OR_RETURN(const std::string old, ReadAll(file.get()));
  constexpr std::string_view kStart = "baton:x:";  // A snapshot has the line of an earlier user.
  std::string text;
  for (const std::string_view line : absl::StrSplit(old, '\n', absl::SkipEmpty())) {
    if (!line.starts_with(kStart)) absl::StrAppend(&text, line, "\n");
  }
  if (::ftruncate(file.get(), 0) != 0) return ErrnoError("cannot write /" + path);
  return WriteAll(file.get(), absl::StrCat(text, kStart, details, "\n"));
}

// A snapshot has whole copies of these folders and no whiteouts, so each must hide the image's. Where the file system
// has no attributes, deleted files come back in a snapshot.
void MarkCopiesOpaque(const ImagePlan& plan, int root) {
  for (size_t index = 0; index + 1 < plan.copied.size(); ++index) {
    const std::string& path = plan.copied[index].path;
    if (path.find('/') != std::string::npos || !plan.copied[index + 1].path.starts_with(path + '/')) continue;
    if (const auto folder = OpenFolder(root, path); folder.ok())
      ::fsetxattr(folder->get(), "user.overlay.opaque", "y", 1, 0);
  }
}

}  // namespace

absl::StatusOr<UniqueFd> HoldImage(const fs::path& image) {
  ASSIGN_OR_RETURN(UniqueFd folder, OpenFolder(AT_FDCWD, image));
  struct stat held{};
  struct stat named{};
  if (TEMP_FAILURE_RETRY(::flock(folder.get(), LOCK_SH)) != 0) return ErrnoError("cannot lock " + image.string());
  if (::fstat(folder.get(), &held) != 0 || ::stat(image.c_str(), &named) != 0 || held.st_ino != named.st_ino) {
    return absl::NotFoundError(image.string() + " has been removed");
  }
  ::futimens(folder.get(), nullptr);
  return folder;
}

absl::StatusOr<std::unique_ptr<Seat>> Seat::Open(const fs::path& folder) {
  auto seat = std::make_unique<Seat>();
  seat->path_ = folder;
  seat->lock_.Reset(::open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  if (!seat->lock_.valid()) return ErrnoError("cannot open " + (folder / "lock").string());
  return seat;
}

absl::StatusOr<std::unique_ptr<Seat>> Seat::Claim(const fs::path& folder) {
  ::mkdir(folder.c_str(), 0700);
  ASSIGN_OR_RETURN(std::unique_ptr<Seat> seat, Open(folder));
  if (::flock(seat->lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return nullptr;
    return ErrnoError("cannot lock " + folder.string());
  }
  ASSIGN_OR_RETURN(seat->image_lock_, HoldImage(seat->image()));
  for (const char* name : {"parked", "inodes"}) ::mkdir((folder / name).c_str(), 0700);
  RETURN_IF_ERROR(seat->EndStragglers());
  RETURN_IF_ERROR(seat->Clear());
  if (::flock(seat->lock_.get(), LOCK_SH | LOCK_NB) != 0) return nullptr;
  return seat;
}

std::unique_ptr<Seat> Seat::Join(const fs::path& folder) {
  std::unique_ptr<Seat> seat = Open(folder).value_or(nullptr);
  if (seat == nullptr || ::flock(seat->lock_.get(), LOCK_SH | LOCK_NB) != 0) return nullptr;
  seat->image_lock_ = HoldImage(seat->image()).value_or(UniqueFd());
  return seat;
}

bool Seat::IsQuiet() const {
  struct stat info{};
  return ::fstat(lock_.get(), &info) == 0 && info.st_size == 0;
}

absl::Status Seat::EndStragglers() const {
  uid_t last = 0;
  if (::pread(lock_.get(), &last, sizeof last, 0) != sizeof last) return absl::OkStatus();
  // Whoever else has the user now has checked that it had no process.
  const UniqueFd user_lock = has_user() ? UniqueFd() : LockUser(last);
  if (has_user() || user_lock.valid()) RETURN_IF_ERROR(EndProcessesOf(last));
  return ::ftruncate(lock_.get(), 0) == 0 ? absl::OkStatus() : ErrnoError("cannot write the lock of " + path_.string());
}

absl::Status Seat::Clear() {
  ::futimens(image_lock_.get(), nullptr);
  const absl::StatusOr<UniqueFd> root = OpenFolder(AT_FDCWD, path_ / "root");
  if (absl::IsNotFound(root.status())) return absl::OkStatus();
  RETURN_IF_ERROR(root.status());
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames(root->get()));
  for (const std::string& name : names) {
    struct stat info{};
    if (::fstatat(root->get(), name.c_str(), &info, AT_SYMLINK_NOFOLLOW) != 0 || info.st_uid != 0) continue;
    std::error_code unknown;
    const fs::path own_name = fs::read_symlink(path_ / "inodes" / absl::StrCat(info.st_ino), unknown);
    if (unknown || !S_ISDIR(info.st_mode)) continue;
    if (::renameat(root->get(), name.c_str(), AT_FDCWD, (path_ / "parked" / own_name).c_str()) != 0) {
      return ErrnoError("cannot move a folder of " + path_.string());
    }
  }
  RETURN_IF_ERROR(RemoveTree(AT_FDCWD, path_ / "parked/dev/shm"));
  return RemoveTree(AT_FDCWD, path_ / "root");
}

absl::Status Seat::BuildParked(const std::string& name) {
  const fs::path partial = path_ / "partial";
  RETURN_IF_ERROR(RemoveTree(AT_FDCWD, partial));
  ASSIGN_OR_RETURN(const UniqueFd folder, MakeFolder(AT_FDCWD, partial, 0755, 0));
  if (name == "dev") {
    RETURN_IF_ERROR(MakeDevices(folder.get()));
  } else {
    ASSIGN_OR_RETURN(const UniqueFd source, OpenFolder(image_lock_.get(), "files/" + name));
    RETURN_IF_ERROR(LinkTree(source.get(), folder.get()));
  }
  // In this order, so that a link never names an inode which a later folder could get. One without a link is removed
  // with the root, and built again.
  struct stat info{};
  if (::fstat(folder.get(), &info) != 0 || ::rename(partial.c_str(), (path_ / "parked" / name).c_str()) != 0 ||
      ::symlink(name.c_str(), (path_ / "inodes" / absl::StrCat(info.st_ino)).c_str()) != 0) {
    return ErrnoError("cannot finish a folder of " + path_.string());
  }
  return absl::OkStatus();
}

absl::Status Seat::Unpark(const std::string& name, int root) {
  const fs::path parked = path_ / "parked" / name;
  if (::access(parked.c_str(), F_OK) != 0) RETURN_IF_ERROR(BuildParked(name));
  if (::renameat(AT_FDCWD, parked.c_str(), root, name.c_str()) != 0)
    return ErrnoError("cannot move " + parked.string());
  return absl::OkStatus();
}

absl::StatusOr<UniqueFd> Seat::Furnish(const ImagePlan& plan) {
  const uid_t id = user_.id;
  ASSIGN_OR_RETURN(UniqueFd root, MakeFolder(AT_FDCWD, path_ / "root", 0755, id));
  for (const std::string& name : plan.shared_folders) RETURN_IF_ERROR(Unpark(name, root.get()));
  RETURN_IF_ERROR(Unpark("dev", root.get()));
  RETURN_IF_ERROR(MakeFolder(root.get(), "dev/shm", 01777, id).status());
  RETURN_IF_ERROR(CopyEntries(plan.copied, root.get(), id));
  MarkCopiesOpaque(plan, root.get());
  RETURN_IF_ERROR(AddAccount(plan, root.get(), "etc/passwd", absl::StrCat(id, ":", id, "::/root:/bin/bash")));
  RETURN_IF_ERROR(AddAccount(plan, root.get(), "etc/group", absl::StrCat(id, ":")));
  if (::pwrite(lock_.get(), &id, sizeof id, 0) != sizeof id)
    return ErrnoError("cannot write the lock of " + path_.string());
  return root;
}

}  // namespace baton::confined
