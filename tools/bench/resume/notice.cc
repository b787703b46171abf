// From a notice to the launcher until the device is free, and until the launcher has ended.
#include <algorithm>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "storage/ledger.h"
#include "tools/bench/resume/driven_run.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

constexpr int kTrials = 3;
constexpr absl::Duration kNoticePatience = absl::Minutes(1);

struct Delays {
  double device_free = 0;
  double launcher_gone = 0;
};

// A zombie counts as gone: it holds no memory or device, though its parent may be slow to notice.
bool IsGone(pid_t pid) {
  std::error_code error;
  const fs::directory_iterator threads(absl::StrCat("/proc/", pid, "/task"), error);
  if (error) return true;
  const std::string stat = ReadFile(absl::StrCat("/proc/", pid, "/stat")).value_or(") Z");
  return stat.find(") Z") != std::string::npos && std::distance(threads, {}) <= 1;
}

absl::Status CheckLastStepIsSaved(const RunFolder& folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
  const auto& kept = progress.checkpoints();
  if (!kept.empty() && kept.rbegin()->updates() == progress.position().updates()) return absl::OkStatus();
  return absl::InternalError("the worker left without a checkpoint of its last step");
}

// Gives a started run notice some way into its next step, and raises `worst` to what that takes.
absl::Status TimeNotice(DrivenRun& run, int trial, Delays& worst) {
  RETURN_IF_ERROR(run.WaitForMoreSteps(1));
  ASSIGN_OR_RETURN(const pid_t worker, run.ProcessOf("worker"));
  RETURN_IF_ERROR(run.WaitFor(trial * absl::Milliseconds(150)));
  const absl::Time start = MonotonicNow();
  run.GiveNotice();
  for (; !IsGone(worker); absl::SleepFor(absl::Milliseconds(1))) {
    if (MonotonicNow() - start > kNoticePatience) return absl::DeadlineExceededError("the worker does not leave");
  }
  worst.device_free = std::max(worst.device_free, absl::ToDoubleSeconds(MonotonicNow() - start));
  RETURN_IF_ERROR(run.AwaitExit(kExitPreempted));
  worst.launcher_gone = std::max(worst.launcher_gone, absl::ToDoubleSeconds(MonotonicNow() - start));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> MeasureNotice(Workspace& workspace) {
  ASSIGN_OR_RETURN(const fs::path job, workspace.SlowToolJob());
  DrivenRun run(workspace.Path("notice"));
  Delays saving;
  Delays at_once;
  for (int trial = 0; trial < kTrials; ++trial) {
    RETURN_IF_ERROR(trial == 0 ? run.Start(job, {"train.checkpoint_every=0", "train.checkpoint_seconds=0"})
                               : run.Resume({"worker.grace_seconds=20"}));
    RETURN_IF_ERROR(TimeNotice(run, trial, saving));
    RETURN_IF_ERROR(CheckLastStepIsSaved(run.folder()));
    RETURN_IF_ERROR(run.Resume({"worker.grace_seconds=0"}));
    RETURN_IF_ERROR(TimeNotice(run, trial, at_once));
  }
  return std::vector<BenchRow>{{"notice_to_free", "s", at_once.device_free},
                               {"notice_to_exit", "s", at_once.launcher_gone},
                               {"notice_to_free_saving", "s", saving.device_free},
                               {"notice_to_exit_saving", "s", saving.launcher_gone}};
}

}  // namespace baton
