#include "sandbox/guest/files.h"

#include <fcntl.h>
#include <ftw.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <ranges>
#include <vector>

#include "sandbox/guest/agent_side.h"

namespace baton::guest {
namespace {

constexpr int kOpenFolders = 16;

// A confined guest has no capability, so the modes of its own folders bind it until it changes them.
bool Unlock(const char* path, const struct stat& info) {
  return S_ISDIR(info.st_mode) && (info.st_mode & S_IRWXU) != S_IRWXU && ::chmod(path, info.st_mode | S_IRWXU) == 0;
}

// Returns the modes to put back.
std::vector<std::pair<std::string, mode_t>> UnlockParents(const std::string& path) {
  std::vector<std::pair<std::string, mode_t>> modes;
  for (size_t slash = 0; slash != std::string::npos; slash = path.find('/', slash + 1)) {
    const std::string parent = path.substr(0, std::max<size_t>(slash, 1));
    struct stat info{};
    if (::stat(parent.c_str(), &info) == 0 && Unlock(parent.c_str(), info)) modes.emplace_back(parent, info.st_mode);
  }
  return modes;
}

void UnlockTree(const std::string& path) {
  // The walk starts again after each folder that it could not list.
  const auto unlock_one = [](const char* name, const struct stat* info, int kind, FTW*) {
    return kind != FTW_NS && Unlock(name, *info) && kind == FTW_DNR ? 1 : 0;
  };
  while (::nftw(path.c_str(), unlock_one, kOpenFolders, FTW_PHYS) == 1) {
  }
}

bool Remove(const std::string& path) {
  if (::unlink(path.c_str()) == 0 || errno == ENOENT || errno == ENOTDIR) return true;
  if (errno != EISDIR) return false;
  if (IsConfined()) UnlockTree(path);
  const auto remove_one = [](const char* name, const struct stat*, int, FTW*) { return std::remove(name); };
  return ::nftw(path.c_str(), remove_one, kOpenFolders, FTW_DEPTH | FTW_PHYS) == 0;
}

bool CreateParents(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (::mkdir(path.substr(0, slash).c_str(), 0755) != 0 && errno != EEXIST) return false;
  }
  return true;
}

// `create` fails as mkdir does: with EEXIST if the path is taken, and with ENOENT if its folder is missing.
template <typename Create>
bool Replace(const std::string& path, Create create) {
  if (create()) return true;
  const bool prepared = errno == EEXIST ? Remove(path) : errno == ENOENT && CreateParents(path);
  return prepared && create();
}

std::array<timespec, 2> Times(const ChangeFile& change) {
  constexpr int64_t kBillion = 1'000'000'000;
  timespec time{.tv_sec = change.mtime_nanos / kBillion, .tv_nsec = change.mtime_nanos % kBillion};
  if (time.tv_nsec < 0) time = {.tv_sec = time.tv_sec - 1, .tv_nsec = time.tv_nsec + kBillion};
  if (change.mtime_nanos == 0) time.tv_nsec = UTIME_NOW;
  return {time, time};
}

bool MakeFolder(const ChangeFile& change) {
  const char* path = change.path.c_str();
  struct stat info{};
  const bool exists = ::lstat(path, &info) == 0 && S_ISDIR(info.st_mode);
  return (exists || Replace(change.path, [&] { return ::mkdir(path, 0700) == 0; })) && ::chmod(path, change.mode) == 0;
}

bool MakeSymlink(const ChangeFile& change) {
  const char* path = change.path.c_str();
  return Replace(change.path, [&] { return ::symlink(change.content.c_str(), path) == 0; }) &&
         ::utimensat(AT_FDCWD, path, Times(change).data(), AT_SYMLINK_NOFOLLOW) == 0;
}

}  // namespace

std::string DescribeErrno(const std::string& operation) { return operation + ": " + std::strerror(errno); }

bool WriteBytes(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(fd, bytes.data(), bytes.size()));
    if (count < 0) return false;
    bytes.remove_prefix(count);
  }
  return true;
}

std::string ReadStart(int fd, size_t limit) {
  struct stat info{};
  ::fstat(fd, &info);
  std::string bytes(std::min<size_t>(info.st_size, limit), '\0');
  bytes.resize(std::max<ssize_t>(0, ::pread(fd, bytes.data(), bytes.size(), 0)));
  return bytes;
}

std::optional<std::string> ReadSmallFile(const std::string& path) {
  const UniqueFd fd(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat info{};
  struct statfs file_system{};
  if (!fd.valid() || ::fstat(fd.get(), &info) != 0 || !S_ISREG(info.st_mode)) return std::nullopt;
  // A linked parent folder could make us read the guest's own /proc/self on the agent's behalf.
  if (::fstatfs(fd.get(), &file_system) != 0 || file_system.f_type == PROC_SUPER_MAGIC) return std::nullopt;
  return ReadStart(fd.get(), kMaxReadFileBytes);
}

std::string ReadKernelText(const std::string& path, int folder) {
  const UniqueFd fd(::openat(folder, path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  char piece[4096];
  for (ssize_t count = 0; (count = ::read(fd.get(), piece, sizeof piece)) > 0;) text.append(piece, count);
  return text;
}

std::string ReadLink(int folder, const std::string& path) {
  char target[PATH_MAX];
  return {target, static_cast<size_t>(std::max<ssize_t>(0, ::readlinkat(folder, path.c_str(), target, sizeof target)))};
}

bool FileChanger::WriteFile(const ChangeFile& change) {
  UniqueFd fd = std::move(unfinished_);
  const auto create = [&] {
    fd.Reset(::open(change.path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    return fd.valid();
  };
  if (!(fd.valid() || Replace(change.path, create)) || !WriteBytes(fd.get(), change.content)) return false;
  if (!change.continued) return ::fchmod(fd.get(), change.mode) == 0 && ::futimens(fd.get(), Times(change).data()) == 0;
  unfinished_ = std::move(fd);
  return true;
}

bool FileChanger::Try(const ChangeFile& change) {
  using enum ChangeFile::Kind;
  return change.kind == kFile      ? WriteFile(change)
         : change.kind == kFolder  ? MakeFolder(change)
         : change.kind == kSymlink ? MakeSymlink(change)
                                   : Remove(change.path);
}

void FileChanger::Apply(const ChangeFile& change) {
  if (!error_.empty() || Try(change)) return;
  const bool was_forbidden = errno == EACCES;
  error_ = DescribeErrno("cannot write " + change.path);
  if (!was_forbidden || !IsConfined()) return;
  const auto modes = UnlockParents(change.path);
  if (Try(change)) error_.clear();
  for (const auto& [parent, mode] : std::views::reverse(modes)) ::chmod(parent.c_str(), mode);
}

}  // namespace baton::guest
