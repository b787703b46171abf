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
#include "rollout/job/job.h"
#include "rollout/job/toml_schema.h"
#include "tools/launcher/local_node.h"

namespace baton {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
constexpr int kKilledBySignal = 128;
constexpr int kMaxWorkerRestarts = 3;

std::atomic<bool> preempted = false;

void CatchSignals() {
  const auto preempt = [](int) { preempted = true; };
  std::signal(SIGTERM, preempt);
  std::signal(SIGINT, preempt);
  if (std::signal(SIGHUP, preempt) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // As under nohup.
}

// Standard output is kept for the result.
absl::StatusOr<Subprocess> Start(std::vector<std::string> argv) {
  argv.front() = SiblingProgram(argv.front());
  return Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = STDERR_FILENO});
}

class Job {
 public:
  Job(const proto::Run& run, const RunLock& lock, const LocalNode& node, std::string address, Subprocess coordinator)
      : run_(run), lock_(lock), node_(node), address_(std::move(address)), coordinator_(std::move(coordinator)) {}

  absl::StatusOr<int> Supervise() {
    RETURN_IF_ERROR(StartWorker());
    while (!coordinator_.Wait(kPollInterval)) {
      if (preempted) return Interrupt(SIGTERM);
      const std::optional<int> worker_exit = worker_ ? worker_->Wait(absl::ZeroDuration()) : std::nullopt;
      // A worker also ends because its coordinator is ending.
      if (!worker_exit || coordinator_.Wait(absl::Seconds(*worker_exit == 0 ? 60 : 1))) continue;
      if (*worker_exit <= kKilledBySignal || restarts_++ == kMaxWorkerRestarts) {
        const int exit_code = Interrupt(SIGUSR1);
        return *worker_exit == kExitBadInput ? kExitBadInput : exit_code;
      }
      std::fprintf(stderr, "the worker was killed by signal %d%s; starting another\n", *worker_exit - kKilledBySignal,
                   *worker_exit - kKilledBySignal == SIGKILL ? ", perhaps for lack of memory" : "");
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
      ASSIGN_OR_RETURN(Subprocess worker, Start({"baton-worker", "--coordinator", address_, "--roles", roles}));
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
  ASSIGN_OR_RETURN(Subprocess coordinator, Start({"baton-coordinator", folder.root, address, node.address()}));
  ASSIGN_OR_RETURN(const int exit_code, Job(run, lock, node, address, std::move(coordinator)).Supervise());
  if (exit_code > kKilledBySignal) {
    std::fprintf(stderr, "baton: the coordinator was killed by signal %d\n", exit_code - kKilledBySignal);
    return kExitFailure;
  }
  if (exit_code != kExitPreempted) node.CleanUpAfterShutdown();
  return exit_code;
}

}  // namespace baton
