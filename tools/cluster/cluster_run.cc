#include "tools/cluster/cluster_run.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "tools/cluster/plan.h"
#include "tools/launcher/announcement.h"
#include "tools/launcher/local_launcher.h"
#include "tools/launcher/log_file.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

constexpr absl::Duration kLookInterval = absl::Milliseconds(100);
// A cluster's manager serves many users, and is asked seldom.
constexpr absl::Duration kListInterval = absl::Seconds(20);
constexpr absl::Duration kLeaveAllowance = absl::Seconds(90);

void Tell(const std::string& line) { std::fprintf(stderr, "%s\n", EscapeForTerminal(line).c_str()); }

bool IsCoordinators(const SubmittedRole& role) { return role.name == "coordinator"; }

// It is opened anew each time, since NFS shows another host's writes only then.
void CopyNewLines(const fs::path& path, uint64_t& offset) {
  const UniqueFd log(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  char buffer[1 << 14];
  for (ssize_t size = 0; (size = ::pread(log.get(), buffer, sizeof buffer, offset)) > 0; offset += size) {
    std::fwrite(buffer, 1, size, stderr);
  }
}

std::string WaitingRoles(const std::vector<SubmittedRole>& roles) {
  std::string text;
  for (const SubmittedRole& role : roles) {
    if (!role.running) absl::StrAppend(&text, text.empty() ? "waiting for " : "; ", role.name, ": ", role.detail);
  }
  return text;
}

}  // namespace

ClusterRun::ClusterRun(Submission submission, const RunFolder& folder, const proto::Run& run)
    : submission_(std::move(submission)),
      plan_(PlanCluster(folder, run.job(), run.kind())),
      service_(SharedLink(ServiceLink::Of(run.job()), plan_)),
      manager_(ManagerFor(plan_.settings)) {}

absl::StatusOr<std::optional<ClusterRun>> ClusterRun::Find(const RunFolder& folder, const proto::Run& run) {
  if (!UsesCluster(run.job())) return std::nullopt;
  ASSIGN_OR_RETURN(std::optional<Submission> submission, Submission::Latest(folder));
  if (!submission) return std::nullopt;
  return ClusterRun(*std::move(submission), folder, run);
}

absl::StatusOr<ClusterRun> ClusterRun::Submit(const RunFolder& folder, const proto::Run& run, RunLock /*lock*/) {
  ASSIGN_OR_RETURN(const std::string description, DescribeLaunch(folder, run.job(), run.kind()));
  RETURN_IF_ERROR(baton::FreeSandboxes(folder));  // It may have run on this host before.
  WithdrawAnnouncement(folder);
  ASSIGN_OR_RETURN(Submission submission, Submission::Begin(folder));
  ClusterRun submitted(std::move(submission), folder, run);
  std::error_code no_log;
  const uintmax_t log_size = fs::file_size(Submission::Log(folder, "job"), no_log);
  submitted.followed_from_ = no_log ? 0 : log_size;
  if (submitted.manager_ == nullptr) {
    Tell(absl::StrCat("Start each of these on a host that has the run's folder:\n",
                      absl::StripSuffix(description, "\n")));
    return submitted;
  }
  absl::Status status = submitted.manager_->Cancel(submitted.plan_);
  if (status.ok()) status = submitted.manager_->Submit(submitted.plan_);
  if (!status.ok()) {
    RETURN_IF_ERROR(submitted.submission_.End(kExitFailure));
    submitted.manager_->Cancel(submitted.plan_).IgnoreError();
    return absl::Status(status.code(), absl::StrCat(status.message(), "\n`baton resume ", folder.root.string(),
                                                    "` tries again, and takes --set"));
  }
  Tell(absl::StrCat("submitted ", submitted.plan_.roles.size(), " roles as ", submitted.plan_.name));
  return submitted;
}

absl::StatusOr<std::vector<SubmittedRole>> ClusterRun::Roles() const {
  if (manager_ == nullptr || !submission_.IsActive()) return std::vector<SubmittedRole>();
  ASSIGN_OR_RETURN(std::vector<SubmittedRole> roles, manager_->List(plan_));
  const bool has_coordinator = std::ranges::any_of(roles, IsCoordinators);
  for (const PlannedRole& role : plan_.roles) {
    if (!has_coordinator || std::ranges::count(roles, role.name, &SubmittedRole::name) > 0) continue;
    if (role.preemptible() ? !submission_.WantsWorkers() : !submission_.IsActive()) continue;
    roles.push_back({.name = role.name, .detail = "it is gone; `baton preempt` and `baton resume` submit it again"});
  }
  std::ranges::sort(roles, {}, &SubmittedRole::name);
  return roles;
}

bool ClusterRun::AwaitsCoordinator(const std::vector<SubmittedRole>& roles) const {
  return submission_.IsActive() && std::ranges::any_of(roles, IsCoordinators);
}

absl::StatusOr<int> ClusterRun::Follow() const {
  uint64_t offset = followed_from_;
  std::string waiting;
  int times_missed = 0;
  absl::Time next_list = MonotonicNow() + kListInterval / 4;
  while (submission_.IsActive() || (submission_.IsLatest() && RunLock::IsHeld(folder()))) {
    CopyNewLines(Submission::Log(folder(), "job"), offset);
    const int signal = NextSignal(kLookInterval).value_or(ReceivedSignal()).number;
    if (signal == SIGHUP) return kKilledBySignal + SIGHUP;
    if (signal == SIGINT || signal == SIGTERM) RETURN_IF_ERROR(Preempt(/*only_workers=*/false));
    if (manager_ == nullptr || MonotonicNow() < next_list) continue;
    next_list = MonotonicNow() + kListInterval;
    const absl::StatusOr<std::vector<SubmittedRole>> roles = Roles();
    if (!roles.ok()) continue;
    if (std::exchange(waiting, WaitingRoles(*roles)) != waiting && !waiting.empty()) Tell(waiting);
    times_missed = AwaitsCoordinator(*roles) || RunLock::IsHeld(folder()) ? 0 : times_missed + 1;
    if (times_missed < 2 || !submission_.IsActive()) continue;
    const std::string output = manager_->LastOutput(plan_, "coordinator");
    Withdraw();
    return absl::AbortedError("the coordinator's role is gone; `baton resume` continues the run. " + output);
  }
  CopyNewLines(Submission::Log(folder(), "job"), offset);
  return Outcome();
}

// A failure that the coordinator's role has seen is in the job's log, and has an exit code.
absl::StatusOr<int> ClusterRun::Outcome() const {
  const int exit_code = submission_.ExitCode();
  if (exit_code != Submission::kUnreported) return exit_code;
  Withdraw();
  RETURN_IF_ERROR(submission_.Failure());
  return kExitFailure;
}

absl::Status ClusterRun::Preempt(bool only_workers) const {
  if (only_workers) {
    if (submission_.IsActive()) RETURN_IF_ERROR(submission_.DismissWorkers());
    const auto is_worker = [](const JobProcess& process) { return process.role != "sandbox"; };
    const absl::Time deadline = MonotonicNow() + plan_.notice;
    while (std::ranges::any_of(Processes(), is_worker) && MonotonicNow() < deadline) absl::SleepFor(kLookInterval);
    return absl::OkStatus();
  }
  if (submission_.IsActive()) {
    // With no coordinator's role to do it, we record the state, and before a follower can look.
    const absl::StatusOr<RunLock> lock = RunLock::Acquire(folder());
    if (lock.ok()) RecordPreemption(folder()).IgnoreError();
    RETURN_IF_ERROR(submission_.End(kExitPreempted));
  }
  const absl::Time deadline = MonotonicNow() + plan_.notice + kLeaveAllowance;
  while (submission_.IsLatest() && RunLock::IsHeld(folder()) && MonotonicNow() < deadline)
    absl::SleepFor(kLookInterval);
  Withdraw();
  if (!submission_.IsLatest() || !RunLock::IsHeld(folder())) return absl::OkStatus();
  return absl::UnavailableError("the coordinator's role has not left, and still holds " + folder().lock().string());
}

void ClusterRun::AwaitRoles(absl::Duration patience) const {
  const absl::Time deadline = MonotonicNow() + patience;
  while (submission_.HasRoles() && MonotonicNow() < deadline) absl::SleepFor(kLookInterval);
}

void ClusterRun::Withdraw() const {
  absl::Status status = submission_.End(kExitPreempted);
  AwaitRoles(plan_.notice);
  if (manager_ != nullptr && submission_.IsLatest()) status.Update(manager_->Cancel(plan_));
  if (!status.ok()) Tell(absl::StrCat("warning: some of ", plan_.name, " may still be queued: ", status.message()));
}

// Cancelling takes this role along, so it is done only if it must be.
void ClusterRun::WithdrawOtherRoles(absl::Duration patience) const {
  AwaitRoles(patience);
  if (manager_ == nullptr) return;
  const auto is_queued = [](const SubmittedRole& role) { return !role.running; };
  for (int looks = 0; looks < 3; ++looks) {  // One that has just left may not be running any more, and still be listed.
    absl::SleepFor(looks * absl::Seconds(1));
    if (std::ranges::none_of(manager_->List(plan_).value_or(std::vector<SubmittedRole>()), is_queued)) return;
  }
  if (submission_.IsLatest()) manager_->Cancel(plan_).IgnoreError();
}

absl::Status ClusterRun::FreeSandboxes() const {
  if (service_.address.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder()));
  return LocalNode(runtime, folder().blobs(), service_).ShutDown(LatestEpoch(folder()));
}

}  // namespace baton
