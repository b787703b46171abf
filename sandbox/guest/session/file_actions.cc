#include "sandbox/guest/session/file_actions.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "sandbox/guest/files.h"
#include "sandbox/guest/session/folder_names.h"
#include "sandbox/guest/session/folder_watch.h"

// Each function returns false, with errno set, on failure.
namespace baton::guest::session {
namespace {

bool FailWith(int error) {
  errno = error;
  return false;
}

bool Exists(const std::string& path, struct stat& info) {
  return ::lstat(path.c_str(), &info) == 0 || FailWith(errno == ENOTDIR ? ENOENT : errno);
}

bool MakeParents(const std::string& path) {
  for (size_t slash = path.find('/', 1); slash != std::string::npos; slash = path.find('/', slash + 1)) {
    if (::mkdir(path.substr(0, slash).c_str(), 0755) != 0 && errno != EEXIST) return false;
  }
  return true;
}

// Anything else might never open or never end. So might a file of /proc, where /proc/self is a copy of the guest.
bool OpenRegular(const std::string& path, int flags, UniqueFd& file, struct stat& info) {
  file.Reset(::open(path.c_str(), flags | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644));
  struct statfs file_system{};
  if (!file.valid() || ::fstat(file.get(), &info) != 0 || ::fstatfs(file.get(), &file_system) != 0) return false;
  if (!S_ISREG(info.st_mode)) return FailWith(S_ISDIR(info.st_mode) ? EISDIR : ENXIO);
  return file_system.f_type != PROC_SUPER_MAGIC || FailWith(EACCES);
}

bool Describe(const std::string& path, FileFacts& facts) {
  struct stat info{};
  if (!Exists(path, info)) return false;
  facts = {.path = path};
  if (struct stat target{}; S_ISLNK(info.st_mode)) {
    facts.link_target = ReadLink(AT_FDCWD, path);
    if (::stat(path.c_str(), &target) == 0) info = target;
  }
  constexpr int64_t kBillion = 1'000'000'000;
  constexpr int64_t kLatest = INT64_MAX / kBillion - 1;
  facts.mode = info.st_mode;
  facts.size = info.st_size;
  facts.mtime_nanos = std::clamp<int64_t>(info.st_mtim.tv_sec, -kLatest, kLatest) * kBillion + info.st_mtim.tv_nsec;
  return true;
}

bool SendFacts(const std::string& path, wire::Channel& node) {
  FileFacts facts;
  return Describe(path, facts) && node.Send(std::move(facts));
}

// No more than it held when it was opened, however fast it grows.
bool SendContent(const UseFile& request, wire::Channel& node) {
  UniqueFd file;
  struct stat info{};
  if (!Exists(request.path, info) || !OpenRegular(request.path, O_RDONLY, file, info)) return false;
  if (info.st_size > request.bound) return FailWith(EFBIG);
  for (size_t left = info.st_size; left > 0;) {
    std::string bytes(std::min(left, kPieceBytes), '\0');
    const ssize_t count = ::read(file.get(), bytes.data(), bytes.size());
    if (count == 0) break;
    if (count < 0) return false;
    bytes.resize(count);
    if (!node.Send(Piece{std::move(bytes)})) return false;
    left -= count;
  }
  return node.Send(Done{});
}

bool CopyPieces(wire::Channel& node, int file) {
  while (const std::optional<wire::Frame> frame = node.Receive()) {
    const std::optional<Piece> piece = frame->As<Piece>();
    if (!piece) return frame->As<Done>() || FailWith(EPROTO);
    if (!WriteBytes(file, piece->bytes)) return false;
  }
  return FailWith(ECANCELED);
}

// In place, so that the file keeps its mode and its links, and needs no room for two.
bool ReceiveContent(const std::string& path, wire::Channel& node) {
  UniqueFd file;
  struct stat info{};
  const bool is_new = !Exists(path, info);
  if ((is_new && !MakeParents(path)) || !OpenRegular(path, O_WRONLY | O_CREAT, file, info)) return false;
  if (info.st_size > 0 && ::ftruncate(file.get(), 0) != 0) return false;
  if (CopyPieces(node, file.get())) return SendFacts(path, node);
  // Half a file must not pass for the whole, nor keep the disk full.
  const int error = errno;
  std::ignore = is_new ? ::unlink(path.c_str()) : ::ftruncate(file.get(), 0);
  return FailWith(error);
}

// What vanishes or is forbidden further down is left out. Links to folders are not followed there.
bool SendEntries(const std::string& folder, int64_t depth, wire::Channel& node) {
  const std::optional<std::vector<std::string>> names = NamesIn(folder);
  if (!names) return false;
  for (const std::string& name : *names) {
    FileFacts facts;
    if (!Describe(Join(folder, name), facts)) continue;
    if (!node.Send(facts)) ::_exit(EXIT_SUCCESS);
    if (depth > 1 && S_ISDIR(facts.mode) && facts.link_target.empty()) SendEntries(facts.path, depth - 1, node);
  }
  return true;
}

bool RemoveTree(const std::string& path) {
  FileChanger files;
  files.Apply({.kind = ChangeFile::Kind::kDeleted, .path = path});
  return files.TakeError().empty();
}

bool CopyContent(const std::string& source, const std::string& destination) {
  UniqueFd from;
  UniqueFd to;
  struct stat info{};
  if (!OpenRegular(destination, O_WRONLY | O_CREAT | O_EXCL, to, info) || !OpenRegular(source, O_RDONLY, from, info)) {
    return false;
  }
  for (off_t offset = 0; offset < info.st_size;) {
    const ssize_t count = ::sendfile(to.get(), from.get(), &offset, info.st_size - offset);
    if (count <= 0) return count == 0;
  }
  return true;
}

bool CopyTree(const std::string& source, const std::string& destination) {
  struct stat info{};
  if (!Exists(source, info)) return false;
  if (S_ISLNK(info.st_mode)) return ::symlink(ReadLink(AT_FDCWD, source).c_str(), destination.c_str()) == 0;
  if (S_ISDIR(info.st_mode)) {
    const std::optional<std::vector<std::string>> names = NamesIn(source);
    const auto copy = [&](const std::string& name) { return CopyTree(Join(source, name), Join(destination, name)); };
    if (!names || ::mkdir(destination.c_str(), 0700) != 0 || !std::ranges::all_of(*names, copy)) return false;
  } else if (!CopyContent(source, destination)) {
    return false;
  }
  return ::chmod(destination.c_str(), info.st_mode & ALLPERMS) == 0 &&
         ::utimensat(AT_FDCWD, destination.c_str(), std::array{info.st_atim, info.st_mtim}.data(), 0) == 0;
}

bool MoveTree(const std::string& source, const std::string& destination) {
  struct stat info{};
  if (!Exists(source, info) || !MakeParents(destination)) return false;
  if (::rename(source.c_str(), destination.c_str()) == 0) return true;
  // Besides other mounts, an overlay says this of every folder of the image.
  if (errno != EXDEV) return false;
  if (destination.starts_with(Join(source, ""))) return FailWith(EINVAL);
  const std::string copy = destination.substr(0, destination.rfind('/')) + "/.baton-move-" + std::to_string(::getpid());
  if (CopyTree(source, copy) && ::rename(copy.c_str(), destination.c_str()) == 0) return RemoveTree(source);
  const int error = errno;
  RemoveTree(copy);
  return FailWith(error);
}

bool Act(const UseFile& request, wire::Channel& node) {
  const std::string& path = request.path;
  using enum UseFile::Action;
  switch (request.action) {
    case kRead:
      return SendContent(request, node);
    case kWrite:
      return ReceiveContent(path, node);
    case kStat:
      return SendFacts(path, node);
    case kList:
      return SendEntries(path, request.bound, node) && node.Send(Done{});
    case kMakeFolder:
      return MakeParents(path) && ::mkdir(path.c_str(), 0755) == 0 && SendFacts(path, node);
    case kMove:
      return MoveTree(path, request.destination) && SendFacts(request.destination, node);
    case kRemove:
      return RemoveTree(path) && node.Send(Done{});
    case kWatch:
      return WatchFolder(path, request.bound != 0, node);
  }
  return FailWith(EPROTO);
}

}  // namespace

bool Perform(const UseFile& request, wire::Channel& node) {
  if (Act(request, node)) return true;
  node.Send(Failure{request.action == UseFile::Action::kWatch ? Failure::Step::kWatch : Failure::Step::kFile, errno});
  return request.action != UseFile::Action::kWrite;
}

}  // namespace baton::guest::session
