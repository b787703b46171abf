#include "tools/launcher/local_launcher.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <optional>

#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "rollout/job/job.h"
#include "rollout/job/toml_schema.h"
#include "tools/launcher/local_node.h"
#include "tools/launcher/log_file.h"

namespace baton {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
constexpr int kKilledBySignal = 128;
constexpr int kMaxWorkerRestarts = 3;

std::atomic<bool> preempted = false;
std::atomic<bool> worker_is_stuck = false;

void CatchSignals() {
  const auto preempt = [](int) { preempted = true; };
  std::signal(SIGTERM, preempt);
  std::signal(SIGINT, preempt);
  if (std::signal(SIGHUP, preempt) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
  std::signal(SIGUSR1, [](int) { worker_is_stuck = true; });
}

// Standard output is kept for the result.
absl::StatusOr<Subprocess> Start(std::vector<std::string> argv, int log_fd) {
  argv.front() = SiblingProgram(argv.front());
  return Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = log_fd, .stderr_fd = log_fd});
}

class Job {
 public:
  Job(const RunFolder& folder, const proto::Run& run, const RunLock& lock, const LocalNode& node, std::string address,
      Subprocess coordinator)
      : folder_(folder),
        run_(run),
        lock_(lock),
        node_(node),
        address_(std::move(address)),
        coordinator_(std::move(coordinator)) {}

  absl::StatusOr<int> Supervise() {
    RETURN_IF_ERROR(StartWorker());
    while (!coordinator_.Wait(kPollInterval)) {
      if (preempted) return Interrupt(SIGTERM);
      const bool stuck = worker_is_stuck.exchange(false);
      if (!worker_) continue;
      if (stuck) worker_->Signal(SIGKILL);
      // A worker exits 0 only when told that the job has ended, and may exit 1 because its coordinator is failing.
      const int exit_code = worker_->Wait(stuck ? absl::InfiniteDuration() : absl::ZeroDuration()).value_or(0);
      if (exit_code == 0 || coordinator_.Wait(absl::Seconds(1))) continue;
      std::fputs(EscapeForTerminal(ReadFile(folder_.worker_log()).value_or("")).c_str(), stderr);
      if (exit_code <= kKilledBySignal || restarts_++ == kMaxWorkerRestarts) {
        const int coordinator_exit_code = Interrupt(SIGUSR1);
        return exit_code == kExitBadInput ? kExitBadInput : coordinator_exit_code;
      }
      const std::string cause = stuck ? "stopped answering" : absl::StrCat("got signal ", exit_code - kKilledBySignal);
      std::fprintf(stderr, "the worker %s; starting another\n", cause.c_str());
      RETURN_IF_ERROR(StartWorker());
    }
    return *coordinator_.Wait();
  }

 private:
  absl::Status StartWorker() {
    const std::string host = HostName();
    std::vector<JobProcess> processes = {
        {"launcher", host, ::getpid()}, {"coordinator", host, coordinator_.pid()}, {"sandbox", host, node_.pid()}};
    if (NeedsModel(run_.job())) {
      const char* roles = run_.kind() == proto::Run::TRAIN ? "inference,trainer" : "inference";
      ASSIGN_OR_RETURN(const UniqueFd log, NewLog(folder_.worker_log()));
      ASSIGN_OR_RETURN(Subprocess worker,
                       Start({"baton-worker", "--coordinator", address_, "--roles", roles}, log.get()));
      processes.push_back({"worker", host, worker.pid()});
      worker_.emplace(std::move(worker));
    }
    return lock_.Publish(processes);
  }

  // The worker holds nothing that is not in the ledger, so it gets no notice.
  int Interrupt(int signal) {
    worker_.reset();
    coordinator_.Signal(signal);
    const int exit_code = *coordinator_.Wait();
    return exit_code == kKilledBySignal + SIGTERM ? kExitPreempted : exit_code;
  }

  const RunFolder& folder_;
  const proto::Run& run_;
  const RunLock& lock_;
  const LocalNode& node_;
  const std::string address_;
  Subprocess coordinator_;
  std::optional<Subprocess> worker_;
  int restarts_ = 0;
};

}  // namespace

absl::StatusOr<int> LaunchLocally(const RunFolder& folder, const proto::Run& run, const RunLock& lock) {
  CatchSignals();
  RETURN_IF_ERROR(WriteFileAtomically(folder.job(), FormatToml(run.job())));
  ASSIGN_OR_RETURN(LocalNode node, LocalNode::FindOrStart(folder));
  const std::string address = "unix:" + (node.runtime_folder() / "coordinator.sock").string();
  ASSIGN_OR_RETURN(Subprocess coordinator,
                   Start({"baton-coordinator", folder.root, address, node.address()}, STDERR_FILENO));
  ASSIGN_OR_RETURN(const int exit_code, Job(folder, run, lock, node, address, std::move(coordinator)).Supervise());
  if (exit_code > kKilledBySignal) {
    std::fprintf(stderr, "baton: the coordinator was killed by signal %d\n", exit_code - kKilledBySignal);
    return kExitFailure;
  }
  if (exit_code != kExitPreempted) node.CleanUpAfterShutdown();
  return exit_code;
}

}  // namespace baton
