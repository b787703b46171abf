#include "tools/launcher/local_node.h"

#include <fcntl.h>
#include <grpcpp/channel.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "absl/time/clock.h"
#include "base/blocking_call.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/sha256.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/sandbox.grpc.pb.h"
#include "tools/launcher/log_file.h"

namespace baton {
namespace {

constexpr absl::Duration kNodePollInterval = absl::Milliseconds(5);
constexpr absl::Duration kAllowance = absl::Seconds(60);
constexpr int kMaxShutDownAttempts = 10;
constexpr char kSocketName[] = "node.sock";
constexpr char kLogName[] = "node.log";
constexpr char kServiceName[] = "service";
constexpr char kServiceCaName[] = "service-ca";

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

absl::StatusOr<fs::path> RuntimeFolder(const RunFolder& folder, std::string_view purpose) {
  const fs::path parent = absl::StrCat("/tmp/baton-runs-", ::geteuid());
  ::mkdir(parent.c_str(), 0700);
  struct stat info{};
  if (::lstat(parent.c_str(), &info) != 0) return ErrnoError("cannot create " + parent.string());
  if (!S_ISDIR(info.st_mode) || info.st_uid != ::geteuid() || (info.st_mode & 077) != 0) {
    return absl::PermissionDeniedError(parent.string() + " must be a folder that only you can use");
  }
  struct statx ledger{};
  ::statx(AT_FDCWD, folder.ledger().c_str(), 0, STATX_INO | STATX_BTIME, &ledger);
  const std::string identity = absl::StrCat(fs::canonical(folder.root).string(), ":", ledger.stx_ino, ":",
                                            ledger.stx_btime.tv_sec, ":", ledger.stx_btime.tv_nsec, ":", purpose);
  return parent / Sha256Hex(identity).substr(0, 16);
}

ServiceLink LocalNode::ServiceAt(const fs::path& runtime) {
  return {ReadFile(runtime / kServiceName).value_or(""), ReadFile(runtime / kServiceCaName).value_or(""), {}};
}

// If the run's node is still alive, the new one finds the state folder locked and exits.
absl::Status LocalNode::Spawn() {
  RETURN_IF_ERROR(CreateFolders(runtime_));
  // The node must not hold our standard streams, since whoever reads them would wait for it, nor a file of the run,
  // which could then not be unmounted.
  ASSIGN_OR_RETURN(const UniqueFd log, NewLog(runtime_ / kLogName));
  std::vector<std::string> argv = {SiblingProgram("baton-sandbox"), "node"};
  if (!service_.address.empty()) {
    RETURN_IF_ERROR(WriteFileAtomically(runtime_ / kServiceName, service_.address));
    RETURN_IF_ERROR(WriteFileAtomically(runtime_ / kServiceCaName, service_.ca));
    argv = {SiblingProgram("baton-service"), "proxy", "--service", service_.address};
    if (!service_.ca.empty()) argv.insert(argv.end(), {"--tls-ca", service_.ca});
  }
  const bool is_shared = !service_.shared_state.empty();
  const fs::path state = is_shared ? service_.shared_state : runtime_ / "sandboxes";
  argv.insert(argv.end(), {"--socket", runtime_ / kSocketName, "--state", state, "--blobs", blobs_});
  ASSIGN_OR_RETURN(Subprocess child, Subprocess::Spawn({.argv = std::move(argv),
                                                        .folder = "/",
                                                        .stdout_fd = log.get(),
                                                        .stderr_fd = log.get(),
                                                        .outlives_parent = !is_shared}));
  child_.emplace(std::move(child));
  return absl::OkStatus();
}

absl::Status LocalNode::EnsureRunning() {
  if (!HasEnded()) return absl::OkStatus();
  if (child_ && child_->Wait(absl::ZeroDuration())) child_.reset();
  was_refused_ = false;
  for (const absl::Time deadline = absl::Now() + kAllowance; absl::Now() < deadline;) {
    if (const std::optional<pid_t> pid = ListenerAt(runtime_ / kSocketName)) {
      pid_ = *pid;
      if (!process_.emplace(pid_).HasEnded()) return absl::OkStatus();
    }
    const std::optional<int> exit_code = child_ ? child_->Wait(kNodePollInterval) : 0;
    if (!exit_code) continue;
    if (*exit_code != 0 && *exit_code != kKilledBySignal + SIGKILL) {
      if (!service_.address.empty()) {
        was_refused_ = true;
        const std::string cause = absl::StrCat("cannot use sandbox.service: ", LastWords(runtime_ / kLogName));
        return *exit_code == kExitBadInput ? BadInput(cause) : absl::UnavailableError(cause);
      }
      return absl::UnavailableError(absl::StrCat("the sandbox node exited with status ", *exit_code,
                                                 "; `baton doctor` may say why. ", LastWords(runtime_ / kLogName)));
    }
    RETURN_IF_ERROR(Spawn());
  }
  return absl::UnavailableError("the sandbox node did not start in time. " + LastWords(runtime_ / kLogName));
}

std::string LocalNode::address() const { return "unix:" + (runtime_ / kSocketName).string(); }

absl::Status LocalNode::AskToShutDown(uint64_t epoch) const {
  proto::ClaimRequest request;
  request.set_epoch(epoch);
  request.set_shut_down(true);
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kAllowance));
  proto::ClaimReply reply;
  return FromGrpc(proto::SandboxNode::NewStub(Dial(address()))->Claim(&context, request, &reply));
}

absl::Status LocalNode::Dismiss(uint64_t epoch) {
  for (int attempt = 1;; ++attempt) {
    RETURN_IF_ERROR(EnsureRunning());
    const absl::Status asked = AskToShutDown(epoch);
    const absl::Time deadline = absl::Now() + (asked.ok() ? kAllowance : absl::Milliseconds(100));
    while (!process_->HasEnded(kNodePollInterval) && absl::Now() < deadline) continue;
    // A node that was killed on its way out has not cleaned up. Only our own child tells us how it ended.
    if (asked.ok() && HasEnded() && child_ && child_->Wait(kAllowance) == 0 && child_->pid() == pid_)
      return absl::OkStatus();
    if (attempt == kMaxShutDownAttempts) {
      return absl::UnavailableError(absl::StrCat("the sandbox node did not shut down. ", asked.message()));
    }
    if (absl::IsFailedPrecondition(asked)) epoch = UINT64_MAX;  // The ledger has lost commits, or cannot be read.
  }
}

// The proxy holds nothing that needs cleaning up, and a service that is down must not keep a run from ending or moving.
void LocalNode::LeaveService(uint64_t epoch) {
  if (was_refused_) return;  // Whoever needed the service has been told why.
  absl::Status asked = EnsureRunning();
  if (asked.ok()) asked = AskToShutDown(epoch);
  if (absl::IsFailedPrecondition(asked)) asked = AskToShutDown(UINT64_MAX);
  if (!asked.ok()) {
    std::fprintf(stderr, "warning: any sandboxes at the service stay until they expire: %s\n",
                 EscapeForTerminal(asked.message()).c_str());
  }
  if (!process_) return;
  process_->Signal(SIGKILL);
  process_->HasEnded(kAllowance);
  if (child_) child_->Wait(absl::ZeroDuration());
}

absl::Status LocalNode::ShutDown(uint64_t epoch) {
  std::error_code ignored;
  if (!fs::exists(runtime_, ignored) && !fs::exists(service_.shared_state, ignored)) return absl::OkStatus();
  if (service_.address.empty()) {
    RETURN_IF_ERROR(Dismiss(epoch));
  } else {
    LeaveService(epoch);
  }
  fs::remove_all(runtime_, ignored);
  fs::remove_all(service_.shared_state, ignored);
  return absl::OkStatus();
}

}  // namespace baton
