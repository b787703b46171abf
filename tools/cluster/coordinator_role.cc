#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/service/keys.h"
#include "tools/cluster/cluster_run.h"
#include "tools/cluster/plan.h"
#include "tools/cluster/role_context.h"
#include "tools/cluster/service_process.h"
#include "tools/launcher/announcement.h"
#include "tools/launcher/local_launcher.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

// Bound, but not listening. It keeps others from taking the port while no coordinator has it, and gRPC shares it.
// Sharing is allowed only after binding, or another run's coordinator on this port would get half of our workers.
absl::StatusOr<UniqueFd> ReservePort(int& port) {
  UniqueFd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port)};
  socklen_t size = sizeof address;
  if (::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::bind(socket.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on) != 0 ||
      ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return ErrnoError(absl::StrCat("cannot use launcher.port ", port));
  }
  port = ntohs(address.sin_port);
  return socket;
}

// A login node follows the job through this file, whatever the manager does with a role's output.
absl::Status WriteToRunLog(const RunFolder& folder) {
  const fs::path path = Submission::Log(folder, "job");
  const UniqueFd log(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644));
  if (!log.valid()) return ErrnoError("cannot open " + path.string());
  std::fprintf(stderr, "the job's progress goes to %s\n", EscapeForTerminal(path.string()).c_str());
  return ::dup2(log.get(), STDERR_FILENO) >= 0 ? absl::OkStatus() : ErrnoError("cannot write to " + path.string());
}

class CoordinatorRole {
 public:
  CoordinatorRole(const RoleContext& role, const RunLock& lock)
      : role_(role), lock_(lock), budget_(role.folder, role.run.job().launcher().max_restarts()) {}

  // The job's exit code.
  absl::StatusOr<int> Run() {
    TlsAddress address{role_.host, role_.plan.settings.port(), role_.submission.identity()};
    ASSIGN_OR_RETURN(const UniqueFd reservation, ReservePort(address.port));
    std::fprintf(stderr, "the coordinator is at %s\n", address.Endpoint().c_str());
    ServiceLink service = ServiceLink::Of(role_.run.job());
    if (role_.plan.settings.sandbox_nodes() > 0) {
      ASSIGN_OR_RETURN(const bool has_nodes, AwaitSandboxNode());
      if (!has_nodes) {
        RETURN_IF_ERROR(RecordPreemption(role_.folder));
        return kExitPreempted;
      }
      ASSIGN_OR_RETURN(service, StartGateway());
    }
    return Launch(role_.folder, role_.run, lock_,
                  {.address = address.ToString(),
                   .service = SharedLink(std::move(service), role_.plan),
                   .is_cluster_role = true,
                   .tend = [this] { return Tend(); },
                   .on_notice = [this] { TakeNotice(); },
                   .exit_allowance = kNoticeAllowance / 2});
  }

  bool had_notice() const { return had_notice_; }

 private:
  // Workers that leave from now on wait for the next coordinator, and count no failure.
  void TakeNotice() {
    had_notice_ = true;
    WithdrawAnnouncement(role_.folder);
  }

  absl::StatusOr<bool> AwaitSandboxNode() {
    std::error_code ignored;
    for (bool has_told = false; fs::is_empty(role_.submission.nodes(), ignored); has_told = true) {
      if (!has_told) std::fputs("waiting for a sandbox node\n", stderr);
      role_.submission.ShowLife();
      RETURN_IF_ERROR(role_.submission.Failure());
      if (AwaitNotice()) TakeNotice();
      if (had_notice_ || !role_.submission.IsActive()) return false;
      if (MonotonicNow() - role_.started < absl::Seconds(role_.run.job().worker().wait_seconds())) continue;
      std::fputs("no sandbox node has come within worker.wait_seconds\n", stderr);
      return false;
    }
    return true;
  }

  absl::StatusOr<ServiceLink> StartGateway() {
    const Submission& submission = role_.submission;
    gateway_.emplace("gateway",
                     std::vector<std::string>{"gateway", "--nodes-folder", submission.nodes(), "--tls-ca",
                                              submission.identity().certificate(), "--node-key-file",
                                              submission.node_key(), "--api-key-file", submission.gateway_key()},
                     Submission::Log(role_.folder, "gateway"));
    RETURN_IF_ERROR(gateway_->EnsureRunning(budget_));
    ASSIGN_OR_RETURN(const std::string key, sandbox::KeptSecret(submission.gateway_key()));
    ::setenv(sandbox::kKeyVariable, key.c_str(), /*replace=*/1);
    return ServiceLink{.address = absl::StrCat("http://127.0.0.1:", gateway_->port())};
  }

  // What is asked through the run's folder becomes the signal that a local launcher would get.
  absl::Status Tend() {
    if (MonotonicNow() < next_look_) return absl::OkStatus();
    next_look_ = MonotonicNow() + kRolePollInterval;
    role_.submission.ShowLife();
    if (gateway_) RETURN_IF_ERROR(gateway_->EnsureRunning(budget_));
    RETURN_IF_ERROR(role_.submission.Failure());
    if (!role_.submission.IsActive()) {
      if (!had_notice_) std::raise(SIGTERM);
    } else if (!role_.submission.WantsWorkers() && !std::exchange(has_dismissed_workers_, true)) {
      std::raise(kPreemptWorkersSignal);
    }
    return absl::OkStatus();
  }

  const RoleContext& role_;
  const RunLock& lock_;
  RestartBudget budget_;
  std::optional<ServiceProcess> gateway_;
  absl::Time next_look_ = absl::InfinitePast();
  bool had_notice_ = false;
  bool has_dismissed_workers_ = false;
};

// Returns kExitPreempted if the manager should start the role again, and otherwise ends the submission.
absl::StatusOr<int> Coordinate(const RoleContext& role, const RunLock& lock) {
  RETURN_IF_ERROR(WriteToRunLog(role.folder));
  CoordinatorRole coordinator(role, lock);
  const absl::StatusOr<int> outcome = coordinator.Run();
  WithdrawAnnouncement(role.folder);
  if (!outcome.ok()) RecordFailure(role.folder, outcome.status()).IgnoreError();
  const int exit_code = outcome.ok() ? *outcome : ReportAndExitCode(outcome.status());
  if (exit_code == kExitPreempted && coordinator.had_notice() && role.submission.IsActive()) {
    std::fputs("the coordinator had to leave its host, and waits to be started again\n", stderr);
    return kExitPreempted;
  }
  RETURN_IF_ERROR(role.submission.End(exit_code));
  return exit_code == kExitPreempted ? 0 : exit_code;
}

}  // namespace

absl::StatusOr<int> RunCoordinatorRole(const RoleContext& role) {
  int exit_code = 0;
  {
    // The submitter may still hold the lock, or a host that has vanished, until the file system notices.
    absl::StatusOr<RunLock> lock = RunLock::Acquire(role.folder);
    while (!lock.ok() && role.submission.IsActive()) {
      if (AwaitNotice()) return kExitPreempted;
      const bool was_held = RunLock::IsHeld(role.folder);
      if (!was_held) lock = RunLock::Acquire(role.folder);
      if (!was_held && !lock.ok() && !RunLock::IsHeld(role.folder)) return lock.status();
    }
    if (!role.submission.IsActive()) return 0;
    ASSIGN_OR_RETURN(exit_code, Coordinate(role, *lock));
  }
  if (exit_code == kExitPreempted) return exit_code;
  // A trainer of the user's may have work left after its loop.
  const proto::Job& job = role.run.job();
  const absl::Duration extra = absl::Seconds(job.trainer().external() ? job.worker().stall_seconds() : 0);
  ClusterRun(role.submission, role.folder, role.run).WithdrawOtherRoles(role.plan.notice + extra);
  if (std::error_code ignored; role.submission.ExitCode() == 0) fs::remove_all(role.folder.kv_cache(), ignored);
  return exit_code;
}

}  // namespace baton
