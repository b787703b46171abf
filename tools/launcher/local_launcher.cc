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
#include "rollout/job/toml_schema.h"
#include "storage/ledger.h"
#include "tools/launcher/announcement.h"
#include "tools/launcher/local_node.h"
#include "tools/launcher/log_file.h"
#include "tools/launcher/restart_budget.h"
#include "tools/launcher/run_images.h"
#include "tools/launcher/signal_queue.h"
#include "tools/launcher/worker_process.h"

namespace baton {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(50);

std::deque<WorkerProcess> LocalWorkers(const RunFolder& folder, const proto::Run& run) {
  const std::vector<PlannedWorker> plan = PlanWorkers(run.job(), run.kind());
  int sharing = 0;
  for (const PlannedWorker& worker : plan) sharing += worker.url.empty() ? worker.ranks : 0;
  std::deque<WorkerProcess> workers;
  for (const PlannedWorker& worker : plan) {
    for (int rank = 0; rank < worker.ranks; ++rank) {
      workers.emplace_back(folder, run, worker, Seat{.rank = rank, .local_rank = rank, .cores_shared_by = sharing});
    }
  }
  return workers;
}

// Destroying it kills the coordinator and the workers.
class Job {
 public:
  Job(const RunFolder& folder, const proto::Run& run, const RunLock& lock, LocalNode& node, const Setting& setting)
      : folder_(folder),
        run_(run),
        lock_(lock),
        node_(node),
        setting_(setting),
        grace_(absl::Seconds(run.job().worker().grace_seconds())),
        budget_(folder, run.job().launcher().max_restarts()),
        workers_(setting.is_cluster_role ? std::deque<WorkerProcess>() : LocalWorkers(folder, run)) {}

  // Returns the coordinator's exit code, or why the launcher gave up.
  absl::StatusOr<int> Supervise() {
    while (true) {
      if (setting_.tend) RETURN_IF_ERROR(setting_.tend());
      RETURN_IF_ERROR(StartMissing());
      for (auto signal = NextSignal(kPollInterval); signal; signal = NextSignal(absl::ZeroDuration())) Handle(*signal);
      if (const std::optional<int> exit_code = coordinator_->Wait(absl::ZeroDuration())) {
        for (WorkerProcess& worker : workers_) {
          if (*exit_code == 0) worker.AwaitEnd();
        }
        if (*exit_code <= kKilledBySignal) return *exit_code;
        RETURN_IF_ERROR(OnCoordinatorKilled(*exit_code - kKilledBySignal));
      } else if (MonotonicNow() > coordinator_deadline_) {
        return kExitPreempted;
      }
      if (node_.HasEnded()) RETURN_IF_ERROR(budget_.Spend("the sandbox node ended"));
      for (WorkerProcess& worker : workers_) RETURN_IF_ERROR(CheckWorker(worker));
    }
  }

 private:
  bool preempted() const { return coordinator_deadline_ != absl::InfiniteFuture(); }
  bool wants_workers() const { return workers_deadline_ == absl::InfiniteFuture(); }

  absl::Status StartMissing() {
    RETURN_IF_ERROR(node_.EnsureRunning());
    if (!coordinator_) {
      std::vector<std::string> argv = {SiblingProgram("baton-coordinator"), folder_.root, setting_.address,
                                       node_.address()};
      if (preempted()) argv.emplace_back("--preempted");
      if (!published_.empty()) argv.emplace_back("--replacement");
      // Standard output is kept for the result.
      ASSIGN_OR_RETURN(Subprocess started, Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = STDERR_FILENO}));
      coordinator_.emplace(std::move(started));
    }
    const std::string host = HostName();
    std::vector<JobProcess> processes = {
        {"launcher", host, ::getpid()}, {"coordinator", host, coordinator_->pid()}, {"sandbox", host, node_.pid()}};
    for (WorkerProcess& worker : workers_) {
      if (!worker.started() && wants_workers()) RETURN_IF_ERROR(worker.Start(setting_.address));
      if (worker.started()) processes.push_back(worker.Describe());
    }
    if (processes == published_) return absl::OkStatus();
    published_ = std::move(processes);
    return lock_.Publish(published_);
  }

  void Handle(const ReceivedSignal& signal) {
    if (signal.number == SIGCHLD) return;
    if (signal.number == StuckWorkerSignal()) {
      for (WorkerProcess& worker : workers_) {
        if (worker.started() && worker.Describe().pid == signal.value) worker.Signal(SIGKILL);
      }
      return;
    }
    if (wants_workers()) {
      workers_deadline_ = MonotonicNow() + grace_ + kWorkerExitAllowance;
      for (WorkerProcess& worker : workers_) {
        if (worker.started()) worker.Signal(SIGTERM);
      }
    }
    // The coordinator passes a notice on to the workers that were started by hand.
    if (signal.number == kPreemptWorkersSignal) return coordinator_->Signal(kPreemptWorkersSignal);
    // A second Ctrl-C does not wait for the checkpoint.
    if (preempted() && signal.number == SIGINT) workers_deadline_ = MonotonicNow();
    if (setting_.on_notice) setting_.on_notice();
    if (!preempted()) coordinator_deadline_ = MonotonicNow() + grace_ + setting_.exit_allowance;
    coordinator_->Signal(SIGTERM);
  }

  // Leases end with their coordinator, so the workers start afresh too.
  absl::Status OnCoordinatorKilled(int signal) {
    coordinator_.reset();
    for (WorkerProcess& worker : workers_) worker.Kill();
    // A notice that came before it could catch one is no failure.
    if ((preempted() && signal == SIGTERM) || signal == kPreemptWorkersSignal) return absl::OkStatus();
    return budget_.Spend(absl::StrCat("the coordinator got signal ", signal));
  }

  absl::Status CheckWorker(WorkerProcess& worker) {
    if (!worker.started()) return absl::OkStatus();
    const std::optional<int> exit_code = worker.ExitCode();
    if (!wants_workers() && (exit_code || MonotonicNow() >= workers_deadline_)) worker.Kill();
    if (!wants_workers() || !exit_code || worker.IsDone()) return absl::OkStatus();
    // It may have failed because its coordinator is ending.
    if (*exit_code <= kKilledBySignal && coordinator_->Wait(absl::Milliseconds(500))) return absl::OkStatus();
    return worker.Bury(budget_);
  }

  const RunFolder& folder_;
  const proto::Run& run_;
  const RunLock& lock_;
  LocalNode& node_;
  const Setting& setting_;
  const absl::Duration grace_;
  RestartBudget budget_;
  std::optional<Subprocess> coordinator_;
  std::deque<WorkerProcess> workers_;
  std::vector<JobProcess> published_;
  absl::Time workers_deadline_ = absl::InfiniteFuture();      // Set by their notice, after which none is started.
  absl::Time coordinator_deadline_ = absl::InfiniteFuture();  // Set by the job's notice.
};

absl::Status RenewImages(const RunFolder& folder, proto::Run run) {
  ASSIGN_OR_RETURN(const bool changed, RenewPins(run));
  if (!changed) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger(), /*patient=*/true));
  ledger->Put(run);
  return ledger->Commit();
}

absl::Status RecordEnd(const RunFolder& folder, proto::Progress::State state, std::string_view error) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToWrite(folder.ledger()));
  ASSIGN_OR_RETURN(proto::Progress progress, ledger->ReadProgress());
  if (progress.state() == proto::Progress::FINISHED) return absl::OkStatus();
  progress.set_state(state);
  progress.set_error(ToValidUtf8(error));
  ledger->Put(progress);
  return ledger->Commit();
}

}  // namespace

absl::StatusOr<int> Launch(const RunFolder& folder, const proto::Run& run, const RunLock& lock,
                           const Setting& setting) {
  RETURN_IF_ERROR(RenewImages(folder, run));
  RETURN_IF_ERROR(WriteFileAtomically(folder.job(), FormatToml(run.job())));
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  RETURN_IF_ERROR(AnnounceCoordinator(folder, setting.address));
  if (LocalNode::ServiceAt(runtime).address != setting.service.address) RETURN_IF_ERROR(FreeSandboxes(folder));
  LocalNode node(runtime, folder.blobs(), setting.service);
  const absl::StatusOr<int> exit_code = Job(folder, run, lock, node, setting).Supervise();
  // A cluster's manager is about to kill whatever is left on this host.
  const bool keeps_sandboxes = !setting.is_cluster_role || !setting.service.address.empty();
  if (exit_code.ok() && *exit_code == kExitPreempted && keeps_sandboxes) return kExitPreempted;
  if (!exit_code.ok()) RecordFailure(folder, exit_code.status()).IgnoreError();
  // A failed run that is resumed has its sandboxes rebuilt from the record.
  const absl::Status freed = node.ShutDown(LatestEpoch(folder));
  if (!exit_code.ok()) return ReportAndExitCode(exit_code.status());
  RETURN_IF_ERROR(freed);
  return *exit_code;
}

absl::StatusOr<int> LaunchLocally(const RunFolder& folder, const proto::Run& run, const RunLock& lock) {
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  return Launch(folder, run, lock,
                {.address = "unix:" + (runtime / "coordinator.sock").string(), .service = ServiceLink::Of(run.job())});
}

absl::Status FreeSandboxes(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const fs::path runtime, RuntimeFolder(folder));
  return LocalNode(runtime, fs::absolute(folder.blobs()), LocalNode::ServiceAt(runtime)).ShutDown(LatestEpoch(folder));
}

uint64_t LatestEpoch(const RunFolder& folder) {
  const absl::StatusOr<std::unique_ptr<Ledger>> ledger = Ledger::OpenToRead(folder.ledger());
  return ledger.ok() ? (*ledger)->ReadProgress().value_or(proto::Progress()).epoch() : 0;
}

absl::Status RecordPreemption(const RunFolder& folder) { return RecordEnd(folder, proto::Progress::PREEMPTED, ""); }

absl::Status RecordFailure(const RunFolder& folder, const absl::Status& cause) {
  return RecordEnd(folder, proto::Progress::FAILED, cause.message());
}

}  // namespace baton
