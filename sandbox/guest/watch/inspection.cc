#include "sandbox/guest/watch/inspection.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "sandbox/guest/agent_side.h"
#include "sandbox/guest/watch/descriptor_paths.h"
#include "sandbox/guest/watch/destinations.h"
#include "sandbox/guest/watch/openat2.h"
#include "sandbox/guest/watch/path_lookup.h"

namespace baton::guest {
namespace {

using Use = Observation::Kind;

constexpr int kFaccessat2Call = 439;  // The pinned kernel headers predate it.

// Three quarters of a test run's paths are given to stat by the interpreter's imports, and holding those costs a
// twentieth of the run. Interpreters keep their strings in mapped memory; shells and small tools do not. A stat reveals
// no content, and MissedLookups finds most of those that matter.
constexpr TrapRule kInspectedCalls[] = {
    {SYS_newfstatat, TrapRule::When::kNotMapped, 1},
    {SYS_statx, TrapRule::When::kNotMapped, 1},
    {SYS_stat, TrapRule::When::kNotMapped, 0},
    {SYS_lstat, TrapRule::When::kNotMapped, 0},
    {SYS_sendto, TrapRule::When::kNonZero, 5},  // With no address, it is a send.
    {SYS_openat},
    {SYS_open},
    {kOpenat2Call},
    {SYS_creat},
    {SYS_access},
    {SYS_faccessat},
    {kFaccessat2Call},
    {SYS_chdir},
    {SYS_readlink},
    {SYS_readlinkat},
    {SYS_execve},
    {SYS_execveat},
    {SYS_rename},
    {SYS_renameat},
    {SYS_renameat2},
    {SYS_link},
    {SYS_linkat},
    {SYS_symlink},
    {SYS_symlinkat},
    {SYS_connect},
    {SYS_sendmsg},
    {SYS_sendmmsg},
};

// Empty if the open reaches no content, though the file is there.
std::optional<Use> UseByOpen(const FoundPath& found, int flags) {
  const bool only_path = (flags & O_PATH) != 0;
  const bool creates = !only_path && (flags & O_CREAT) != 0;
  if (!found.exists()) return creates && found.state == FoundPath::State::kAbsent ? Use::kWrite : Use::kAttempt;
  const int mode = flags & O_ACCMODE;
  const bool is_folder = S_ISDIR(found.info.st_mode);
  if (only_path || S_ISLNK(found.info.st_mode) || (creates && (flags & O_EXCL) != 0)) return std::nullopt;
  if (is_folder ? mode != O_RDONLY : (flags & O_DIRECTORY) != 0) return std::nullopt;
  if (!found.Permits((mode == O_WRONLY ? 0 : R_OK) | (mode == O_RDONLY ? 0 : W_OK))) return Use::kAttempt;
  if (is_folder) return Use::kList;
  return mode == O_WRONLY || (flags & O_TRUNC) != 0 ? Use::kWrite : Use::kRead;
}

class Inspection {
 public:
  Inspection(Caller& caller, WatchedPaths& watched, EvidenceLog& log) : caller_(caller), watched_(watched), log_(log) {}

  void Dispatch(const HeldCall& call) {
    const auto [a, b, c, d, e, f] = call.arguments;
    constexpr auto kHere = static_cast<uint64_t>(AT_FDCWD);
    switch (call.number) {
      case SYS_open:
        return Open(Path(kHere, a), static_cast<int>(b));
      case SYS_openat:
        return Open(Path(a, b), static_cast<int>(c));
      case SYS_creat:
        return Open(Path(kHere, a), O_CREAT | O_WRONLY | O_TRUNC);
      case kOpenat2Call:
        return OpenAsDescribed(Path(a, b), c);
      case SYS_stat:
      case SYS_access:
      case SYS_chdir:
        return Look(Path(kHere, a));
      case SYS_lstat:
        return Look(Path(kHere, a, AT_SYMLINK_NOFOLLOW));
      case SYS_faccessat:
        return Look(Path(a, b));
      case SYS_newfstatat:
      case kFaccessat2Call:
        return Look(Path(a, b, d));
      case SYS_statx:
        return Look(Path(a, b, c));
      case SYS_readlink:
        return LookIntoLink(Path(kHere, a, AT_SYMLINK_NOFOLLOW));
      case SYS_readlinkat:
        return LookIntoLink(Path(a, b, AT_SYMLINK_NOFOLLOW));
      case SYS_execve:
        return Execute(Path(kHere, a), b);
      case SYS_execveat:
        return Execute(Path(a, b, e), c);
      case SYS_rename:
      case SYS_link:
        return Alias(Path(kHere, a, AT_SYMLINK_NOFOLLOW), Path(kHere, b, AT_SYMLINK_NOFOLLOW));
      case SYS_renameat:
        return Rename(a, b, c, d, 0);
      case SYS_renameat2:
        return Rename(a, b, c, d, e);
      case SYS_linkat:
        return Alias(Path(a, b, (e & AT_EMPTY_PATH) | ((e & AT_SYMLINK_FOLLOW) != 0 ? 0 : AT_SYMLINK_NOFOLLOW)),
                     Path(c, d, AT_SYMLINK_NOFOLLOW));
      case SYS_symlink:
      case SYS_symlinkat:
        return watched_.ExpectNewLinks();
      case SYS_connect:
        return Reach(b, c);
      case SYS_sendto:
        return Reach(e, f);
      case SYS_sendmsg:
        return SendMessages(b, 1);
      case SYS_sendmmsg:
        return SendMessages(b, std::min<uint32_t>(c, UIO_MAXIOV));
      default:
        return;
    }
  }

 private:
  using MaybePath = std::optional<PathArgument>;

  // `flags` are the AT_ ones. Empty if the call names no file.
  MaybePath Path(uint64_t folder, uint64_t address, uint64_t flags = 0) {
    std::optional<std::string> text = address == 0 ? std::string() : caller_.ReadString(address, PATH_MAX);
    if (!text || (text->empty() && (flags & AT_EMPTY_PATH) == 0)) return std::nullopt;
    return PathArgument{static_cast<int>(folder), *std::move(text), (flags & AT_SYMLINK_NOFOLLOW) == 0};
  }

  // Nearly every call ends here, so this decides what recording costs.
  bool MayBeWatched(const MaybePath& path) const {
    if (!path || (!path->folder_is_root && watched_.IsLibraryBytecode(path->text))) return false;
    const std::optional<std::string> plain = LinkFreePath(caller_, *path);
    return !plain || watched_.Covers(*plain);
  }

  // A pattern may name a link, or a path through one.
  void Note(Use use, const FoundPath& found) {
    std::optional<WatchedPath> match = watched_.Match(found.path);
    for (const std::string& spelling : found.spellings) {
      if (!match) match = watched_.Match(spelling);
    }
    if (match) log_.AddAccess(use, *match, caller_.Program());
  }

  void Open(MaybePath path, int flags) {
    if (const std::optional<int> fd = path && IsConfined() ? DescriptorNamedBy(path->text) : std::nullopt) {
      path = PathArgument{.folder = *fd};
    } else if (!MayBeWatched(path)) {
      return;
    }
    path->follow_last_link = (flags & O_NOFOLLOW) == 0;
    const FoundPath found = LookUp(caller_, *path);
    if (const std::optional<Use> use = UseByOpen(found, flags)) Note(*use, found);
  }

  void OpenAsDescribed(MaybePath path, uint64_t address) {
    OpenHow how;
    if (!path || !caller_.Read(address, &how, sizeof how)) return;
    path->folder_is_root = (how.resolve & kResolveInRoot) != 0;
    Open(std::move(path), static_cast<int>(how.flags));
  }

  void Look(const MaybePath& path) {
    if (!path || path->text.empty() || !MayBeWatched(path)) return;
    if (const FoundPath found = LookUp(caller_, *path); !found.exists()) Note(Use::kAttempt, found);
  }

  void LookIntoLink(const MaybePath& path) {
    if (!MayBeWatched(path)) return;
    const FoundPath found = LookUp(caller_, *path);
    if (!found.exists() || (S_ISLNK(found.info.st_mode) && found.IsOfGuest())) Note(Use::kAttempt, found);
  }

  void Execute(const MaybePath& path, uint64_t argv) {
    if (!path) return;
    const FoundPath found = LookUp(caller_, *path);
    const bool can_run = S_ISREG(found.info.st_mode) && found.Permits(X_OK);
    Note(can_run ? Use::kRead : Use::kAttempt, found);
    if (can_run) log_.AddExecution(found.path, caller_.ReadArguments(argv));
  }

  void Rename(uint64_t old_folder, uint64_t old_name, uint64_t new_folder, uint64_t new_name, uint64_t flags) {
    const MaybePath one = Path(old_folder, old_name, AT_SYMLINK_NOFOLLOW);
    const MaybePath other = Path(new_folder, new_name, AT_SYMLINK_NOFOLLOW);
    Alias(one, other);
    if ((flags & RENAME_EXCHANGE) != 0) Alias(other, one);
  }

  void Alias(const MaybePath& old_path, const MaybePath& new_path) {
    if (!old_path || !new_path) return;
    const FoundPath source = LookUp(caller_, *old_path);
    if (!source.exists()) return Note(Use::kAttempt, source);
    if (!S_ISREG(source.info.st_mode)) watched_.ExpectNewLinks();
    if (const std::optional<WatchedPath> match = watched_.Match(source.path)) {
      // Within one watched folder it stays in sight.
      if (LookUp(caller_, *new_path).path.starts_with(match->top + '/')) return;
    } else if (S_ISDIR(source.info.st_mode) && source.path != "/") {
      const std::string program = caller_.Program();
      for (const WatchedPath& below : watched_.FindBelow(source.path)) log_.AddAccess(Use::kAlias, below, program);
    }
    Note(Use::kAlias, source);
  }

  void Reach(uint64_t address, uint32_t size) {
    std::string bytes(std::min<size_t>(size, sizeof(sockaddr_storage)), '\0');
    if (address == 0 || bytes.empty() || !caller_.Read(address, bytes.data(), bytes.size())) return;
    if (const std::optional<std::string> unserved = UnservedAddress(bytes)) {
      log_.AddConnection(*unserved, caller_.Program());
    } else if (std::optional<std::string> path = SocketPath(bytes)) {
      const FoundPath found = LookUp(caller_, {.text = *std::move(path)});
      if (S_ISSOCK(found.info.st_mode)) return;
      Note(Use::kAttempt, found);
      log_.AddConnection(found.path, caller_.Program());
    }
  }

  void SendMessages(uint64_t address, uint32_t count) {
    for (uint32_t index = 0; index < count; ++index) {
      msghdr message{};
      if (!caller_.Read(address + index * sizeof(mmsghdr), &message, sizeof message)) return;
      Reach(reinterpret_cast<uint64_t>(message.msg_name), message.msg_namelen);
    }
  }

  Caller& caller_;
  WatchedPaths& watched_;
  EvidenceLog& log_;
};

}  // namespace

std::span<const TrapRule> InspectedCalls() { return kInspectedCalls; }

int Inspect(const HeldCall& call, Caller& caller, WatchedPaths& watched, EvidenceLog& log) {
  Inspection(caller, watched, log).Dispatch(call);
  const int error = caller.read_error();
  // The kernel could read a path from a write-only page, which we cannot.
  if (error == EFAULT) return EFAULT;
  // A child of the guest is as closed to tracing as the guest until its exec, and makes only these two calls.
  const bool is_launch = call.number == SYS_chdir || call.number == SYS_execveat;
  if (error != 0 && error != ESRCH && !is_launch) {
    log.AddGap("The kernel did not let the recorder read a process's memory, so what that process did is not listed.");
  }
  return 0;
}

}  // namespace baton::guest
