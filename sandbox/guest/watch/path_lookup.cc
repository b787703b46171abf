#include "sandbox/guest/watch/path_lookup.h"

#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <utility>

#include "base/path_set.h"
#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/watch/openat2.h"

namespace baton::guest {
namespace {

constexpr std::string_view kDeletedMark = " (deleted)";
constexpr int kMostLinks = 40;  // As in the kernel.

std::string OwnLinkTo(int fd) { return ProcPath("self/fd/" + std::to_string(fd)); }

bool IsSame(const struct stat& a, const struct stat& b) { return a.st_dev == b.st_dev && a.st_ino == b.st_ino; }

bool IsAgents(const struct stat& info) {
  static const uid_t agent = ::geteuid();
  return info.st_uid == agent;
}

// A deleted file keeps the name that it had.
std::string NameOf(int fd) {
  std::string name = ReadLink(ProcFolder(), OwnLinkTo(fd));
  if (!name.starts_with('/')) return {};
  if (!name.ends_with(kDeletedMark)) return name;
  struct stat file{};
  struct stat namesake{};
  const bool is_real_name = ::fstat(fd, &file) == 0 && ::lstat(name.c_str(), &namesake) == 0 && IsSame(file, namesake);
  if (!is_real_name) name.resize(name.size() - kDeletedMark.size());
  return name;
}

bool IsInGuestsProc(const std::string& path) {
  const std::string folder = path + '/';
  return folder.starts_with("/proc/1/") || folder.starts_with("/proc/" + std::to_string(::syscall(SYS_gettid)) + '/');
}

bool IsOnProc(int fd) {
  struct statfs file_system{};
  return ::fstatfs(fd, &file_system) == 0 && file_system.f_type == PROC_SUPER_MAGIC;
}

struct OpenPath {
  OpenPath(int folder, const std::string& name, int flags = 0)
      : fd(::openat(folder, name.c_str(), O_PATH | O_CLOEXEC | flags)) {
    if (fd.valid()) ::fstat(fd.get(), &info);
  }

  UniqueFd fd;
  struct stat info{};
};

// Goes name by name as the kernel does, because /proc/self and file modes mean something else to us than to the caller.
class PathWalk {
 public:
  PathWalk(const Caller& caller, const PathArgument& argument)
      : caller_(caller),
        follow_last_link_(argument.follow_last_link),
        root_(argument.folder_is_root ? caller.LinkTo(argument.folder) : "/"),
        rest_(argument.text),
        at_(ProcFolder(), rest_.starts_with('/') ? root_ : caller.LinkTo(argument.folder)) {}

  FoundPath Finish() && {
    while (rest_.find_first_not_of('/') != std::string::npos) {
      rest_.erase(0, rest_.find_first_not_of('/'));
      if (!Step()) {
        found_.path = Spelling();
        return std::move(found_);
      }
    }
    if (at_.fd.valid()) found_.state = FoundPath::State::kExists;
    found_.path = NameOf(at_.fd.get());
    found_.file = std::move(at_.fd);
    found_.info = at_.info;
    return std::move(found_);
  }

 private:
  std::string Spelling() const {
    const std::string folder = NameOf(at_.fd.get());
    return folder.empty() ? folder : AbsolutePath(folder + '/' + rest_, "/");
  }

  bool IsAtRoot() const { return IsSame(OpenPath(ProcFolder(), root_).info, at_.info); }

  // Takes the first name off `rest_`, unless the caller would get no further.
  bool Step() {
    const std::string name = rest_.substr(0, rest_.find('/'));
    const bool is_last = rest_.find_first_not_of('/', name.size()) == std::string::npos;
    if (IsAgents(at_.info) && (at_.info.st_mode & S_IXUSR) == 0) return false;
    OpenPath next(at_.fd.get(), name == ".." && IsAtRoot() ? "." : name, O_NOFOLLOW);
    if (!next.fd.valid()) {
      if (errno == ENOENT && is_last) found_.state = FoundPath::State::kAbsent;
      return false;
    }
    if (S_ISLNK(next.info.st_mode) && (follow_last_link_ || rest_ != name)) return Follow(name, next.fd.get());
    at_ = std::move(next);
    rest_.erase(0, name.size());
    return true;
  }

  bool Follow(const std::string& name, int link) {
    if (std::ssize(found_.spellings) == kMostLinks) return false;
    found_.spellings.push_back(Spelling());
    std::string target = ReadLink(link, "");
    if (IsOnProc(link)) {
      const std::string folder = NameOf(at_.fd.get());
      if (folder != "/proc") return !IsInGuestsProc(folder) && Jump(name);
      if (name == "self" || name == "thread-self") target = std::to_string(caller_.Process());
      if (name == "thread-self") target += "/task/" + std::to_string(caller_.thread());
    }
    if (target.starts_with('/')) at_ = OpenPath(ProcFolder(), root_);
    rest_.replace(0, name.size(), target);
    return true;
  }

  // A process's links in /proc lead to a file itself, whatever their text says.
  bool Jump(const std::string& name) {
    OpenPath file(at_.fd.get(), name);
    if (!file.fd.valid()) return false;
    at_ = std::move(file);
    rest_.erase(0, name.size());
    return true;
  }

  const Caller& caller_;
  const bool follow_last_link_;
  const std::string root_;
  std::string rest_;
  OpenPath at_;
  FoundPath found_;
};

// Also true where the lookup fails before it meets one.
bool MeetsNoLink(const std::string& path) {
  const int error = TryFolder(path, kResolveNoSymlinks);
  return error == 0 || error == ENOENT || error == ENOTDIR;
}

}  // namespace

bool FoundPath::IsOfGuest() const { return IsInGuestsProc(path); }

bool FoundPath::Permits(int access) const {
  if (!exists()) return false;
  const auto wanted = static_cast<mode_t>(access);
  if (IsOfGuest()) return (info.st_mode & wanted) == wanted;
  // Our capabilities reach only the files of the sandbox's one user.
  if (IsAgents(info)) return (info.st_mode >> 6 & wanted) == wanted;
  if (IsConfined()) return (info.st_mode & wanted) == wanted;
  return ::access(OwnLinkTo(file.get()).c_str(), access) == 0;
}

std::optional<std::string> LinkFreePath(const Caller& caller, const PathArgument& argument) {
  if (argument.folder_is_root) return std::nullopt;
  std::string path = argument.text;
  if (!path.starts_with('/')) {
    const std::string folder = ReadLink(ProcFolder(), caller.LinkTo(argument.folder));
    if (!folder.starts_with('/') || folder.ends_with(kDeletedMark)) return std::nullopt;
    path = folder + '/' + path;
  }
  if (!MeetsNoLink(path)) return std::nullopt;
  if (path.find("/.") != std::string::npos) return AbsolutePath(path, "/");
  return path;
}

FoundPath LookUp(const Caller& caller, const PathArgument& argument) { return PathWalk(caller, argument).Finish(); }

}  // namespace baton::guest
