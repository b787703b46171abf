#include "tools/cli/run_commands.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"
#include "rollout/report/summary.h"
#include "rollout/report/summary_text.h"
#include "tools/cli/record_commands.h"
#include "tools/cluster/cluster_run.h"
#include "tools/cluster/plan.h"
#include "tools/launcher/announcement.h"
#include "tools/launcher/changed_run.h"
#include "tools/launcher/local_launcher.h"
#include "tools/launcher/log_file.h"
#include "tools/launcher/new_run.h"
#include "tools/launcher/run_control.h"
#include "tools/launcher/run_lock.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

absl::Status PrintResult(const RunFolder& folder, bool json) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const RunSummary summary, Summarize(folder, *ledger, /*live=*/false));
  ASSIGN_OR_RETURN(const std::string text, ResultText(summary, *ledger));
  std::fputs(text.c_str(), json ? stderr : stdout);
  if (!json) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Json result, ResultJson(summary, *ledger));
  std::puts(DumpJson(result).c_str());
  return absl::OkStatus();
}

absl::Status CheckLaunch(const RunFolder& folder, const proto::Job& job, proto::Run::Kind kind,
                         const StartOptions& options) {
  if (UsesCluster(job)) return DescribeLaunch(folder, job, kind).status();
  if (!options.dry_run && !options.detach) return absl::OkStatus();
  return BadInput(options.dry_run ? "--dry-run" : "--detach", " needs --launcher slurm, kubernetes or manual");
}

absl::StatusOr<int> PrintLaunch(const RunFolder& folder, const proto::Job& job, proto::Run::Kind kind, bool json) {
  ASSIGN_OR_RETURN(const std::string text, DescribeLaunch(folder, job, kind));
  const Json document = {{"launcher", job.launcher().kind()}, {"submission", text}};
  std::fputs((json ? DumpJson(document) + "\n" : text).c_str(), stdout);
  return 0;
}

absl::StatusOr<proto::Run> RunAsOverridden(const RunFolder& folder, const StartOptions& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(proto::Run run, ledger->ReadRun());
  if (options.overrides.empty()) return run;
  RETURN_IF_ERROR(OverrideJob(options.overrides, run.kind(), folder.root.string(), *run.mutable_job()));
  return run;
}

absl::StatusOr<std::optional<ClusterRun>> FindOnCluster(const RunFolder& folder) {
  if (std::error_code ignored; !fs::exists(Submission::ClusterFolder(folder), ignored)) return std::nullopt;
  ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, /*live=*/false));
  return ClusterRun::Find(folder, summary.run);
}

// Before a run starts again, perhaps elsewhere. The caller holds its lock.
absl::Status WithdrawFromCluster(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::optional<ClusterRun> cluster, FindOnCluster(folder));
  if (!cluster || cluster->HasEnded()) return absl::OkStatus();
  if (cluster->AwaitsCoordinator(cluster->Roles().value_or(std::vector<SubmittedRole>()))) {
    return BadInput(folder.root.string(), " is already running, and waits for its coordinator's role to start");
  }
  cluster->Withdraw();
  return absl::OkStatus();
}

absl::Status Preempt(const RunFolder& folder, bool only_workers) {
  ASSIGN_OR_RETURN(const std::optional<ClusterRun> cluster, FindOnCluster(folder));
  return cluster ? cluster->Preempt(only_workers) : PreemptRun(folder, only_workers);
}

absl::StatusOr<int> ContinueOnCluster(const RunFolder& folder, const proto::Run& run, RunLock lock,
                                      const StartOptions& options) {
  QueueSignals();
  ASSIGN_OR_RETURN(const ClusterRun cluster, ClusterRun::Submit(folder, run, std::move(lock)));
  if (options.detach) return StatusCommand(folder, options.json);
  ASSIGN_OR_RETURN(const int exit_code, cluster.Follow());
  if (exit_code < kKilledBySignal) RETURN_IF_ERROR(PrintResult(folder, options.json));
  return exit_code;
}

absl::StatusOr<int> Continue(const RunFolder& folder, RunLock lock, const StartOptions& options) {
  ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, /*live=*/false));
  int exit_code = 0;
  if (summary.progress.state() == proto::Progress::FINISHED) {
    RETURN_IF_ERROR(FreeSandboxes(folder));  // Its launcher may have been killed before it could.
  } else if (UsesCluster(summary.run.job())) {
    return ContinueOnCluster(folder, summary.run, std::move(lock), options);
  } else {
    QueueSignals();
    ASSIGN_OR_RETURN(exit_code, LaunchLocally({fs::canonical(folder.root)}, summary.run, lock));
  }
  // Only a finished run gives 0, and its workers are gone by now.
  if (std::error_code ignored; exit_code == 0) fs::remove_all(folder.kv_cache(), ignored);
  RETURN_IF_ERROR(PrintResult(folder, options.json));
  return exit_code;
}

void Announce(const RunFolder& folder, const proto::Run& run) {
  std::string line = absl::StrCat(folder.root.string(), ": ");
  if (run.kind() == proto::Run::TRAIN) {
    absl::StrAppend(&line, "training on ", run.train_tasks(), " tasks, with ", run.eval_tasks(), " held out");
  } else {
    const bool held_out = run.job().eval().holdout() > 0 || !run.job().eval().tasks().empty();
    absl::StrAppend(&line, "evaluating on ", run.eval_tasks(), held_out ? " held-out" : "", " tasks");
  }
  std::fprintf(stderr, "%s\n", EscapeForTerminal(line).c_str());
}

}  // namespace

absl::StatusOr<int> StartCommand(const std::string& job_file, bool train, const StartOptions& options) {
  const proto::Run::Kind kind = train ? proto::Run::TRAIN : proto::Run::EVAL;
  ASSIGN_OR_RETURN(proto::Job job, LoadJob(job_file, options.overrides, kind));
  const RunFolder folder = options.out.empty() ? DefaultRunFolder(job_file) : RunFolder{options.out};
  RETURN_IF_ERROR(CheckUnused(folder));
  RETURN_IF_ERROR(CheckLaunch(folder, job, kind, options));
  if (options.dry_run) return PrintLaunch(folder, job, kind, options.json);
  ASSIGN_OR_RETURN(RunInputs inputs, PrepareRun(std::move(job), kind));
  QueueSignals();
  ASSIGN_OR_RETURN(RunLock lock, LockNewRun(folder));
  RETURN_IF_ERROR(Ledger::Create(folder.ledger(), inputs));
  Announce(folder, inputs.run);
  inputs = {};  // The coordinator reads them from the ledger, and this process lives as long as the job.
  return Continue(folder, std::move(lock), options);
}

absl::StatusOr<int> BranchCommand(const RunFolder& parent, std::optional<int64_t> step, const StartOptions& options) {
  const RunFolder folder = options.out.empty() ? DefaultRunFolder(fs::canonical(parent.root)) : RunFolder{options.out};
  RETURN_IF_ERROR(CheckUnused(folder));
  ASSIGN_OR_RETURN(const proto::Run run, RunAsOverridden(parent, options));
  RETURN_IF_ERROR(CheckLaunch(folder, run.job(), run.kind(), options));
  if (options.dry_run) return PrintLaunch(folder, run.job(), run.kind(), options.json);
  ASSIGN_OR_RETURN(RunLock lock, BranchRun(parent, step, options.overrides, folder));
  return Continue(folder, std::move(lock), options);
}

absl::StatusOr<int> ResumeCommand(const RunFolder& folder, const StartOptions& options) {
  QueueSignals();
  ASSIGN_OR_RETURN(const proto::Run run, RunAsOverridden(folder, options));
  RETURN_IF_ERROR(CheckLaunch(folder, run.job(), run.kind(), options));
  if (options.dry_run) return PrintLaunch(folder, run.job(), run.kind(), options.json);
  ASSIGN_OR_RETURN(RunLock lock, RunLock::Acquire(folder));
  RETURN_IF_ERROR(WithdrawFromCluster(folder));
  if (!options.overrides.empty()) RETURN_IF_ERROR(AdjustRun(folder, options.overrides));
  return Continue(folder, std::move(lock), options);
}

absl::StatusOr<int> PreemptCommand(const RunFolder& folder, bool only_workers, bool json) {
  RETURN_IF_ERROR(Preempt(folder, only_workers));
  return StatusCommand(folder, json);
}

absl::StatusOr<int> StopCommand(const RunFolder& folder, bool json) {
  RETURN_IF_ERROR(Preempt(folder, /*only_workers=*/false));
  {
    ASSIGN_OR_RETURN(const RunLock lock, RunLock::Acquire(folder));
    RETURN_IF_ERROR(FreeSandboxes(folder));
    ASSIGN_OR_RETURN(const std::optional<ClusterRun> cluster, FindOnCluster(folder));
    if (cluster) RETURN_IF_ERROR(cluster->FreeSandboxes());
  }
  return StatusCommand(folder, json);
}

absl::StatusOr<int> WorkerCommand(const RunFolder& folder, const std::string& roles, const std::string& url) {
  if (!RunLock::IsHeld(folder)) return BadInput(folder.root.string(), " is not running; `baton resume` continues it");
  const std::string address = AnnouncedCoordinator(folder);
  if (address.empty()) return absl::UnavailableError(folder.root.string() + " has no coordinator yet");
  ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, /*live=*/true));
  const proto::Job& job = summary.run.job();
  std::vector<std::string> command = {"baton-worker", "--coordinator", address, "--roles", roles};
  if (UsesServers(job) && roles != "trainer") {
    if (url.empty() || roles != "inference") return BadInput("servers sample for this job; name one with --url alone");
    RETURN_IF_ERROR(CheckServerUrl(url, "--url"));
    command = AdapterCommand(job, url, address);
  } else if (!url.empty()) {
    return BadInput("--url is for an inference worker of a job with worker.engine");
  }
  command.front() = SiblingProgram(command.front());
  std::vector<char*> argv(command.size() + 1);
  std::ranges::transform(command, argv.begin(), [](std::string& word) { return word.data(); });
  ::execv(argv.front(), argv.data());
  return ErrnoError("cannot run " + command.front());
}

}  // namespace baton
