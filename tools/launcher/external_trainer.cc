#include "tools/launcher/external_trainer.h"

#include <fcntl.h>

#include <cstdio>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/scheduler/batches.h"
#include "storage/ledger.h"
#include "tools/launcher/log_file.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

constexpr std::string_view kStartHeading = "--- started ";

fs::path TrainerLog(const RunFolder& folder) { return folder.root / "trainer.log"; }

}  // namespace

std::vector<std::string> TrainerCommand(const RunFolder& folder, const proto::Run& run) {
  return {"baton-trainer", folder.root, run.job().trainer().folder(), run.job().trainer().command()};
}

absl::StatusOr<UniqueFd> ContinueTrainerLog(const RunFolder& folder) {
  UniqueFd log(::open(TrainerLog(folder).c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644));
  if (!log.valid()) return ErrnoError("cannot open " + TrainerLog(folder).string());
  const std::string time = absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::Now(), absl::LocalTimeZone());
  const std::string heading = absl::StrCat(kStartHeading, time, "\n");
  RETURN_IF_ERROR(WithContext(WriteAll(log.get(), heading), TrainerLog(folder).string()));
  return log;
}

std::string TrainerLastWords(const RunFolder& folder) {
  std::string words = LastWords(TrainerLog(folder));
  const size_t heading = words.rfind(kStartHeading);
  if (heading == std::string::npos) return words;
  const size_t end = words.find('\n', heading);
  return end == std::string::npos ? "" : std::string(absl::StripPrefix(words.substr(end + 1), "baton: "));
}

bool IsTrainingOver(const RunFolder& folder, const proto::Run& run) {
  const absl::StatusOr<std::unique_ptr<Ledger>> ledger = Ledger::OpenToRead(folder.ledger());
  if (!ledger.ok()) return false;
  const absl::StatusOr<proto::Progress> progress = (*ledger)->ReadProgress();
  return progress.ok() && Scheduler(SchedulerConfigFor(run), progress->position()).done();
}

void AwaitTrainerCommand(Subprocess& command, const RunFolder& folder, const proto::Run& run) {
  const absl::Time deadline = MonotonicNow() + absl::Seconds(run.job().worker().stall_seconds());
  if (!command.Wait(absl::Seconds(5))) std::fputs("training is over; waiting for trainer.command to end\n", stderr);
  while (!command.Wait(absl::ZeroDuration()) && MonotonicNow() < deadline) {
    if (const auto signal = NextSignal(absl::Seconds(1)); signal && signal->number != SIGCHLD) return;
  }
  const std::optional<int> exit_code = command.Wait(absl::ZeroDuration());
  if (exit_code == 0) return;
  const std::string how = exit_code ? absl::StrCat("ended with status ", *exit_code) : "did not end";
  std::fprintf(stderr, "warning: trainer.command %s after training was over; see %s\n", how.c_str(),
               EscapeForTerminal(TrainerLog(folder).string()).c_str());
}

}  // namespace baton
