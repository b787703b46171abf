#include "tools/launcher/local_node.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/sha256.h"
#include "base/status.h"
#include "tools/launcher/log_file.h"

namespace baton {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(10);
constexpr absl::Duration kStartAllowance = absl::Seconds(60);
constexpr absl::Duration kExitAllowance = absl::Seconds(5);
constexpr char kSocketName[] = "node.sock";

// A socket's path is limited to 107 bytes, so this cannot be in the run's
// folder. It is named after that folder, so that a resumed run finds its node again and a copied one does not.
absl::StatusOr<fs::path> RuntimeFolder(const RunFolder& folder) {
  const fs::path parent = absl::StrCat("/tmp/baton-runs-", ::geteuid());
  ::mkdir(parent.c_str(), 0700);
  struct stat info{};
  if (::lstat(parent.c_str(), &info) != 0) return ErrnoError("cannot create " + parent.string());
  if (!S_ISDIR(info.st_mode) || info.st_uid != ::geteuid() || (info.st_mode & 077) != 0) {
    return absl::PermissionDeniedError(parent.string() + " must be a folder that only you can use");
  }
  struct statx ledger{};
  ::statx(AT_FDCWD, folder.ledger().c_str(), 0, STATX_INO | STATX_BTIME, &ledger);
  const std::string identity = absl::StrCat(folder.root.string(), ":", ledger.stx_ino, ":", ledger.stx_btime.tv_sec,
                                            ":", ledger.stx_btime.tv_nsec);
  const fs::path path = parent / Sha256Hex(identity).substr(0, 16);
  RETURN_IF_ERROR(CreateFolders(path));
  return path;
}

// If the run's node is still alive, the new one finds the state folder locked and exits.
absl::StatusOr<Subprocess> Spawn(const RunFolder& folder, const fs::path& runtime) {
  // The node must not hold our standard streams: whoever reads them would wait for it.
  ASSIGN_OR_RETURN(const UniqueFd log, NewLog(folder.sandbox_log()));
  return Subprocess::Spawn({.argv = {SiblingProgram("baton-sandbox"), "node", "--socket", runtime / kSocketName,
                                     "--state", runtime / "sandboxes", "--blobs", folder.blobs()},
                            .folder = "/",
                            .stdout_fd = log.get(),
                            .stderr_fd = log.get(),
                            .outlives_parent = true});
}

// The process that listens on a Unix socket, if any does.
std::optional<pid_t> ListenerAt(const fs::path& socket) {
  const UniqueFd fd(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  socket.string().copy(address.sun_path, sizeof address.sun_path - 1);
  ucred peer{};
  socklen_t size = sizeof peer;
  if (::connect(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::getsockopt(fd.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return std::nullopt;
  }
  return peer.pid;
}

}  // namespace

absl::StatusOr<LocalNode> LocalNode::FindOrStart(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  std::optional<Subprocess> child;
  for (const absl::Time deadline = absl::Now() + kStartAllowance; absl::Now() < deadline;) {
    if (const std::optional<pid_t> pid = ListenerAt(runtime / kSocketName)) {
      return LocalNode(runtime, *pid, std::move(child));
    }
    const std::optional<int> exit_code = child ? child->Wait(kPollInterval) : 0;
    if (!exit_code) continue;
    if (*exit_code != 0) break;
    ASSIGN_OR_RETURN(Subprocess started, Spawn(folder, runtime));
    child.emplace(std::move(started));
  }
  const std::string log = ReadFile(folder.sandbox_log()).value_or("");
  return absl::UnavailableError(absl::StrCat("the sandbox node did not start; `baton doctor` may say why. ",
                                             absl::StripPrefix(absl::StripAsciiWhitespace(log), "baton: ")));
}

std::string LocalNode::address() const { return "unix:" + (runtime_ / kSocketName).string(); }

void LocalNode::CleanUpAfterShutdown() {
  if (child_) {
    if (!child_->Wait(kExitAllowance)) return;
  } else {
    const absl::Time deadline = absl::Now() + kExitAllowance;
    for (; ListenerAt(runtime_ / kSocketName); absl::SleepFor(kPollInterval)) {
      if (absl::Now() > deadline) return;
    }
  }
  std::error_code ignored;
  fs::remove_all(runtime_, ignored);
}

}  // namespace baton
