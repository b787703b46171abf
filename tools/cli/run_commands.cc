#include "tools/cli/run_commands.h"

#include <cstdio>

#include "absl/strings/str_format.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/job/job.h"
#include "rollout/report/export.h"
#include "rollout/report/summary.h"
#include "rollout/report/summary_text.h"
#include "tools/launcher/local_launcher.h"
#include "tools/launcher/new_run.h"
#include "tools/launcher/run_lock.h"

namespace baton {
namespace {

absl::StatusOr<RunFolder> ExistingRun(const std::string& path) {
  const RunFolder folder{path};
  std::error_code ignored;
  if (!fs::is_directory(folder.ledger(), ignored)) return BadInput(path, " is not a run: it has no ledger folder");
  return folder;
}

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

absl::StatusOr<RunSummary> ReadSummary(const RunFolder& folder, bool live) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  return Summarize(folder, *ledger, live);
}

absl::StatusOr<int> Continue(const RunFolder& folder, const RunLock& lock, bool json) {
  ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, /*live=*/false));
  int exit_code = 0;
  if (summary.progress.state() != proto::Progress::FINISHED) {
    ASSIGN_OR_RETURN(exit_code, LaunchLocally({fs::canonical(folder.root)}, summary.run, lock));
  }
  RETURN_IF_ERROR(PrintResult(folder, json));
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

absl::StatusOr<int> StartCommand(const StartOptions& options, bool json) {
  const proto::Run::Kind kind = options.train ? proto::Run::TRAIN : proto::Run::EVAL;
  ASSIGN_OR_RETURN(proto::Job job, LoadJob(options.job_file, options.overrides, kind));
  const RunFolder folder = options.out.empty() ? DefaultRunFolder(options.job_file) : RunFolder{options.out};
  RETURN_IF_ERROR(CheckUnused(folder));
  ASSIGN_OR_RETURN(RunInputs inputs, PrepareRun(std::move(job), kind));
  ASSIGN_OR_RETURN(const RunLock lock, CreateRun(folder, inputs));
  Announce(folder, inputs.run);
  inputs = {};  // The coordinator reads its own copy, and this process lives as long as the job.
  return Continue(folder, lock, json);
}

absl::StatusOr<int> ResumeCommand(const std::string& run, bool json) {
  ASSIGN_OR_RETURN(const RunFolder folder, ExistingRun(run));
  ASSIGN_OR_RETURN(const RunLock lock, RunLock::Acquire(folder));
  return Continue(folder, lock, json);
}

absl::StatusOr<int> StatusCommand(const std::string& run, bool json) {
  ASSIGN_OR_RETURN(const RunFolder folder, ExistingRun(run));
  ASSIGN_OR_RETURN(const RunSummary summary, ReadSummary(folder, RunLock::IsHeld(folder)));
  Json status = StatusJson(summary);
  std::string text = StatusText(summary);
  status["processes"] = Json::array();
  for (const JobProcess& process : RunLock::Processes(folder)) {
    status["processes"].push_back(ToJson(process));
    absl::StrAppendFormat(&text, "  %-12s pid %d on %s\n", process.role, process.pid, process.host);
  }
  std::fputs((json ? DumpJson(status) + "\n" : text).c_str(), stdout);
  return 0;
}

absl::StatusOr<int> ExportCommand(const std::string& run, bool json) {
  ASSIGN_OR_RETURN(const RunFolder folder, ExistingRun(run));
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  RETURN_IF_ERROR(ExportRollouts(*ledger, /*as_array=*/json, stdout));
  return 0;
}

}  // namespace baton
