#include "tools/launcher/worker_process.h"

#include "base/layout.h"
#include "base/status.h"
#include "rollout/job/servers.h"
#include "tools/launcher/external_trainer.h"
#include "tools/launcher/log_file.h"

namespace baton {

std::vector<std::string> WorkerProcess::Command(const std::string& coordinator) const {
  if (worker_.is_users) return TrainerCommand(folder_, run_);
  if (!worker_.url.empty()) {
    std::vector<std::string> argv = AdapterCommand(run_.job(), worker_.url, coordinator);
    if (has_started_before_) argv.emplace_back("--wait");  // A server that was there may come back.
    return argv;
  }
  std::vector<std::string> argv = {"baton-worker", "--coordinator", coordinator, "--roles", worker_.roles};
  argv.insert(argv.end(), {"--cores-shared-by", absl::StrCat(seat_.cores_shared_by)});
  if (worker_.ranks == 1) return argv;
  argv.insert(argv.end(), {"--ranks", absl::StrCat(worker_.ranks), "--rank", absl::StrCat(seat_.rank), "--local-rank",
                           absl::StrCat(seat_.local_rank), "--rendezvous", folder_.root / "ranks" / worker_.name,
                           "--rank-timeout", absl::StrCat(run_.job().worker().rank_timeout())});
  if (!seat_.rank_host.empty()) argv.insert(argv.end(), {"--rank-host", seat_.rank_host});
  return argv;
}

absl::Status WorkerProcess::Start(const std::string& coordinator) {
  ASSIGN_OR_RETURN(const UniqueFd output, worker_.is_users ? ContinueTrainerLog(folder_) : NewLog(log()));
  std::vector<std::string> argv = Command(coordinator);
  argv.front() = SiblingProgram(argv.front());
  ASSIGN_OR_RETURN(Subprocess started,
                   Subprocess::Spawn({.argv = std::move(argv), .stdout_fd = output.get(), .stderr_fd = output.get()}));
  process_.emplace(std::move(started));
  has_started_before_ = true;
  return absl::OkStatus();
}

JobProcess WorkerProcess::Describe() const { return {role(), HostName(), process_->pid()}; }

// Our own workers exit 0 only when told that the job has ended.
bool WorkerProcess::IsDone() { return ExitCode() == 0 && (!worker_.is_users || IsTrainingOver(folder_, run_)); }

absl::Status WorkerProcess::Bury(RestartBudget& budget) {
  const int exit_code = ExitCode().value_or(kExitFailure);
  Kill();
  // One rank's end is that of the others, and only the first counts.
  if (worker_.ranks > 1 && exit_code == kExitPreempted) return absl::OkStatus();
  const std::string last_words = worker_.is_users ? TrainerLastWords(folder_) : LastWords(log());
  if (exit_code == kExitBadInput) return BadInput(last_words);
  const std::string how = exit_code > kKilledBySignal   ? absl::StrCat("got signal ", exit_code - kKilledBySignal)
                          : exit_code == kExitPreempted ? "was preempted"
                          : exit_code == 0              ? "ended before training was over"
                                                        : "failed";
  const std::string rank = worker_.ranks > 1 ? absl::StrCat("rank ", seat_.rank, " of ") : "";
  return budget.Spend(absl::StrCat(rank, "the ", role(), " ", how, last_words.empty() ? "" : ": ", last_words));
}

void WorkerProcess::AwaitEnd() {
  if (worker_.is_users && process_) AwaitTrainerCommand(*process_, folder_, run_);
}

}  // namespace baton
