#include "tools/launcher/local_launcher.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <optional>

#include "base/clock.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "base/text.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"
#include "rollout/job/toml_schema.h"
#include "storage/ledger.h"
#include "tools/launcher/external_trainer.h"
#include "tools/launcher/local_node.h"
#include "tools/launcher/log_file.h"
#include "tools/launcher/restart_budget.h"
#include "tools/launcher/run_images.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);
// A worker keeps to the grace period by itself, unless it is stuck.
constexpr absl::Duration kWorkerExitAllowance = absl::Milliseconds(500);
constexpr absl::Duration kCoordinatorExitAllowance = absl::Seconds(60);

// Standard output is kept for the result.
absl::Status Start(std::vector<std::string> argv, int log_fd, std::optional<Subprocess>& process) {
  argv.front() = SiblingProgram(argv.front());
  ASSIGN_OR_RETURN(Subprocess started,
                   Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = log_fd, .stderr_fd = log_fd}));
  process.emplace(std::move(started));
  return absl::OkStatus();
}

struct Worker {
  std::string roles;
  std::string url;  // Of its server, if it is an adapter.
  bool has_started = false;
  bool is_users = false;  // It runs trainer.command.
  std::optional<Subprocess> process;

  std::string name() const { return roles == "trainer" ? "trainer" : "worker"; }
};

std::deque<Worker> WorkersFor(const proto::Run& run) {
  std::deque<Worker> workers;
  if (!NeedsModel(run.job())) return workers;
  for (const std::string& url : ServerUrls(run.job())) workers.push_back({.roles = "inference", .url = url});
  const int own = UsesServers(run.job()) ? 0 : run.job().worker().count();
  for (int i = 0; i < own; ++i) workers.push_back({.roles = "inference"});
  if (run.kind() != proto::Run::TRAIN) return workers;
  if (run.job().trainer().external()) {
    if (!run.job().trainer().command().empty()) workers.push_back({.roles = "trainer", .is_users = true});
  } else if (run.job().worker().placement() == "apart" || own == 0) {
    workers.push_back({.roles = "trainer"});
  } else {
    workers.front().roles = "inference,trainer";
  }
  return workers;
}

// Destroying it kills the coordinator and the workers.
class Job {
 public:
  Job(const RunFolder& folder, const proto::Run& run, const RunLock& lock, LocalNode& node, std::string address)
      : folder_(folder),
        run_(run),
        lock_(lock),
        node_(node),
        address_(std::move(address)),
        grace_(absl::Seconds(run.job().worker().grace_seconds())),
        budget_(folder, run.job().launcher().max_restarts()),
        workers_(WorkersFor(run)) {}

  // Returns the coordinator's exit code, or why the launcher gave up.
  absl::StatusOr<int> Supervise() {
    while (true) {
      RETURN_IF_ERROR(StartMissing());
      for (auto signal = NextSignal(kPollInterval); signal; signal = NextSignal(absl::ZeroDuration())) Handle(*signal);
      if (const std::optional<int> exit_code = coordinator_->Wait(absl::ZeroDuration())) {
        for (Worker& worker : workers_) {
          if (*exit_code == 0 && worker.is_users && worker.process) AwaitTrainerCommand(*worker.process, folder_, run_);
        }
        if (*exit_code <= kKilledBySignal) return *exit_code;
        RETURN_IF_ERROR(OnCoordinatorKilled(*exit_code - kKilledBySignal));
      } else if (MonotonicNow() > coordinator_deadline_) {
        return kExitPreempted;
      }
      if (node_.HasEnded()) RETURN_IF_ERROR(budget_.Spend("the sandbox node ended"));
      for (size_t i = 0; i < workers_.size(); ++i) RETURN_IF_ERROR(CheckWorker(i));
    }
  }

 private:
  bool preempted() const { return coordinator_deadline_ != absl::InfiniteFuture(); }
  bool wants_workers() const { return workers_deadline_ == absl::InfiniteFuture(); }

  std::vector<std::string> CommandOf(const Worker& worker) const {
    if (worker.url.empty()) {
      const auto sharing = std::ranges::count(workers_, "", &Worker::url);
      return {"baton-worker",      "--coordinator",      address_, "--roles", worker.roles,
              "--cores-shared-by", absl::StrCat(sharing)};
    }
    std::vector<std::string> argv = AdapterCommand(run_.job(), worker.url, address_);
    if (worker.has_started) argv.emplace_back("--wait");  // A server that was there may come back.
    return argv;
  }

  absl::Status StartMissing() {
    RETURN_IF_ERROR(node_.EnsureRunning());
    if (!coordinator_) {
      std::vector<std::string> argv = {"baton-coordinator", folder_.root, address_, node_.address()};
      if (preempted()) argv.emplace_back("--preempted");
      if (!published_.empty()) argv.emplace_back("--replacement");
      RETURN_IF_ERROR(Start(std::move(argv), STDERR_FILENO, coordinator_));
    }
    const std::string host = HostName();
    std::vector<JobProcess> processes = {
        {"launcher", host, ::getpid()}, {"coordinator", host, coordinator_->pid()}, {"sandbox", host, node_.pid()}};
    for (size_t i = 0; i < workers_.size(); ++i) {
      Worker& worker = workers_[i];
      if (!worker.process && wants_workers() && worker.is_users) {
        ASSIGN_OR_RETURN(const UniqueFd log, ContinueTrainerLog(folder_));
        RETURN_IF_ERROR(Start(TrainerCommand(folder_, run_), log.get(), worker.process));
      } else if (!worker.process && wants_workers()) {
        ASSIGN_OR_RETURN(const UniqueFd log, NewLog(folder_.worker_log(i)));
        RETURN_IF_ERROR(Start(CommandOf(worker), log.get(), worker.process));
        worker.has_started = true;
      }
      if (worker.process) processes.push_back({worker.name(), host, worker.process->pid()});
    }
    if (processes == published_) return absl::OkStatus();
    published_ = std::move(processes);
    return lock_.Publish(published_);
  }

  void Handle(const ReceivedSignal& signal) {
    if (signal.number == SIGCHLD) return;
    if (signal.number == StuckWorkerSignal()) {
      for (Worker& worker : workers_) {
        if (worker.process && worker.process->pid() == signal.value) worker.process->Signal(SIGKILL);
      }
      return;
    }
    if (wants_workers()) {
      workers_deadline_ = MonotonicNow() + grace_ + kWorkerExitAllowance;
      for (Worker& worker : workers_) {
        if (worker.process) worker.process->Signal(SIGTERM);
      }
    }
    // The coordinator passes a notice on to the workers that were started by hand.
    if (signal.number == kPreemptWorkersSignal) return coordinator_->Signal(kPreemptWorkersSignal);
    // A second Ctrl-C does not wait for the checkpoint.
    if (preempted() && signal.number == SIGINT) workers_deadline_ = MonotonicNow();
    if (!preempted()) coordinator_deadline_ = MonotonicNow() + grace_ + kCoordinatorExitAllowance;
    coordinator_->Signal(SIGTERM);
  }

  // Leases end with their coordinator, so the workers start afresh too.
  absl::Status OnCoordinatorKilled(int signal) {
    coordinator_.reset();
    for (Worker& worker : workers_) worker.process.reset();
    // A notice that came before it could catch one is no failure.
    if ((preempted() && signal == SIGTERM) || signal == kPreemptWorkersSignal) return absl::OkStatus();
    return budget_.Spend(absl::StrCat("the coordinator got signal ", signal));
  }

  absl::Status CheckWorker(size_t index) {
    Worker& worker = workers_[index];
    if (!worker.process) return absl::OkStatus();
    const std::optional<int> exit_code = worker.process->Wait(absl::ZeroDuration());
    if (!wants_workers() && (exit_code || MonotonicNow() >= workers_deadline_)) worker.process.reset();
    // A worker exits 0 only when told that the job has ended, and may fail because its coordinator is ending.
    if (!wants_workers() || !exit_code) return absl::OkStatus();
    if (*exit_code == 0 && (!worker.is_users || IsTrainingOver(folder_, run_))) return absl::OkStatus();
    if (*exit_code <= kKilledBySignal && coordinator_->Wait(absl::Milliseconds(500))) return absl::OkStatus();
    worker.process.reset();
    const std::string last_words = worker.is_users ? TrainerLastWords(folder_) : LastWords(folder_.worker_log(index));
    if (*exit_code == kExitBadInput) return BadInput(last_words);
    const std::string how = *exit_code > kKilledBySignal   ? absl::StrCat("got signal ", *exit_code - kKilledBySignal)
                            : *exit_code == kExitPreempted ? "was preempted"
                            : *exit_code == 0              ? "ended before training was over"
                                                           : "failed";
    return budget_.Spend(absl::StrCat("the ", worker.name(), " ", how, last_words.empty() ? "" : ": ", last_words));
  }

  const RunFolder& folder_;
  const proto::Run& run_;
  const RunLock& lock_;
  LocalNode& node_;
  const std::string address_;
  const absl::Duration grace_;
  RestartBudget budget_;
  std::optional<Subprocess> coordinator_;
  std::deque<Worker> workers_;
  std::vector<JobProcess> published_;
  absl::Time workers_deadline_ = absl::InfiniteFuture();      // Set by their notice, after which none is started.
  absl::Time coordinator_deadline_ = absl::InfiniteFuture();  // Set by the job's notice.
};

absl::Status RecordFailure(const RunFolder& folder, const absl::Status& cause) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger()));
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  if (progress.state() == proto::Progress::FINISHED) return absl::OkStatus();
  progress.set_state(proto::Progress::FAILED);
  progress.set_error(ToValidUtf8(cause.message()));
  ledger->Put(progress);
  return ledger->Commit();
}

absl::Status RenewImages(const RunFolder& folder, proto::Run run) {
  ASSIGN_OR_RETURN(const bool changed, RenewPins(run));
  if (!changed) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger(), /*patient=*/true));
  ledger->Put(run);
  return ledger->Commit();
}

uint64_t LatestEpoch(const RunFolder& folder) {
  const absl::StatusOr<std::unique_ptr<Ledger>> ledger = Ledger::OpenToRead(folder.ledger());
  return ledger.ok() ? (*ledger)->ReadProgress().value_or(proto::Progress()).epoch() : 0;
}

}  // namespace

absl::StatusOr<int> LaunchLocally(const RunFolder& folder, const proto::Run& run, const RunLock& lock) {
  RETURN_IF_ERROR(RenewImages(folder, run));
  RETURN_IF_ERROR(WriteFileAtomically(folder.job(), FormatToml(run.job())));
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  ASSIGN_OR_RETURN(std::string address, CoordinatorAddress(folder));
  RETURN_IF_ERROR(AnnounceCoordinator(folder, address));
  const std::string& service = run.job().sandbox().service();
  if (LocalNode::ServiceAt(runtime) != service) RETURN_IF_ERROR(FreeSandboxes(folder));
  LocalNode node(runtime, folder.blobs(), service);
  const absl::StatusOr<int> exit_code = Job(folder, run, lock, node, std::move(address)).Supervise();
  if (exit_code.ok() && *exit_code == kExitPreempted) return kExitPreempted;
  if (!exit_code.ok()) RecordFailure(folder, exit_code.status()).IgnoreError();
  // A failed run that is resumed has its sandboxes rebuilt from the record.
  const absl::Status freed = node.ShutDown(LatestEpoch(folder));
  if (!exit_code.ok()) return ReportAndExitCode(exit_code.status());
  RETURN_IF_ERROR(freed);
  return *exit_code;
}

absl::Status FreeSandboxes(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  return LocalNode(runtime, fs::absolute(folder.blobs()), LocalNode::ServiceAt(runtime)).ShutDown(LatestEpoch(folder));
}

absl::StatusOr<std::string> CoordinatorAddress(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  return "unix:" + (runtime / "coordinator.sock").string();
}

}  // namespace baton
