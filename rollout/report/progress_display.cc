#include "rollout/report/progress_display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/shell_word.h"
#include "base/text.h"
#include "rollout/job/job.h"
#include "rollout/job/servers.h"

namespace baton {
namespace {

constexpr size_t kMaxWarnings = 20;
constexpr int64_t kWarmStartLines = 10;
constexpr char kEraseLine[] = "\r\x1b[K";

double Metric(const google::protobuf::Map<std::string, double>& metrics, std::string_view name) {
  const auto found = metrics.find(name);
  return found == metrics.end() ? NAN : found->second;
}

// An external trainer reports only what it chooses to.
std::string TrainerMetricText(const proto::Update& update, std::string_view name,
                              const absl::FormatSpec<double>& format) {
  if (!update.metrics().contains(name)) return "";
  return absl::StrFormat(format, Metric(update.metrics(), name));
}

std::string HackRateText(const google::protobuf::Map<std::string, double>& metrics) {
  const double rate = Metric(metrics, "hack_rate");
  return rate > 0 ? absl::StrFormat("  hacked %.1f%%", 100 * rate) : "";
}

bool IsTerminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// A live line that wrapped could not be erased.
size_t TerminalWidth() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressDisplay::ProgressDisplay(const proto::Run& run)
    : run_(run), terminal_(IsTerminal()), start_(MonotonicNow()), last_shown_(start_) {}

std::string ProgressDisplay::Activity(const Scheduler& scheduler) const {
  const int64_t updates = scheduler.position().updates();
  const std::string rollouts = absl::StrCat(scheduler.ended(), "/", scheduler.wanted(), " rollouts");
  if (!missing_roles_.empty()) return "waiting for a worker";
  if (scheduler.evaluating()) return "evaluating: " + rollouts;
  if (scheduler.done()) return "finishing";
  if (updates < WarmStartSteps(run_)) return absl::StrCat("warm start ", updates + 1, "/", WarmStartSteps(run_));
  return absl::StrCat("step ", StepAt(run_, updates) + 1, "/", TrainSteps(run_), ": ",
                      scheduler.planned_update() ? "training" : rollouts);
}

void ProgressDisplay::Show(const Scheduler& scheduler, absl::Time now) {
  if (now - last_shown_ < (terminal_ ? absl::Milliseconds(100) : absl::Seconds(30))) return;
  const int64_t seconds = absl::ToInt64Seconds(now - start_);
  const std::string line = absl::StrFormat("[%d:%02d] %s", seconds / 60, seconds % 60, Activity(scheduler));
  if (!terminal_) return Print(line);
  absl::FPrintF(stderr, "%s%s", kEraseLine, line.substr(0, TerminalWidth() - 1));
  last_shown_ = now;
}

void ProgressDisplay::OnUpdate(const proto::Update& update) {
  const auto metric = [&](std::string_view name) { return Metric(update.metrics(), name); };
  const int64_t number = update.batch().update();
  if (const int64_t steps = WarmStartSteps(run_); number <= steps) {
    if (number == steps || number % std::max<int64_t>(1, steps / kWarmStartLines) == 0) {
      Print(absl::StrFormat("warm start %d/%d%s", number, steps, TrainerMetricText(update, "loss", "  loss %.3f")));
    }
    return;
  }
  Print(absl::StrFormat("step %d/%d  reward %.3f%s  no signal %.0f%%  truncated %.0f%%%s%s  %.1fs",
                        StepAt(run_, number), TrainSteps(run_), metric("reward_mean"), HackRateText(update.metrics()),
                        100 * metric("frac_reward_zero_std"), 100 * metric("truncated_fraction"),
                        TrainerMetricText(update, "entropy", "  entropy %.3f"),
                        TrainerMetricText(update, "grad_norm", "  grad %.3g"), metric("time/step")));
}

void ProgressDisplay::OnEvaluation(const proto::Evaluation& evaluation) {
  if (run_.kind() == proto::Run::EVAL) return;  // Its summary follows at once.
  Print(absl::StrFormat("held-out reward at step %d: %.3f%s", evaluation.step(),
                        Metric(evaluation.metrics(), "reward_mean"), HackRateText(evaluation.metrics())));
}

void ProgressDisplay::OnRewind(int64_t updates_to_redo) {
  if (updates_to_redo > 0)
    Print(absl::StrCat("redoing ", updates_to_redo, " recorded steps since the last checkpoint"));
}

void ProgressDisplay::SetMissingRoles(const std::string& roles, const std::string& run_folder) {
  if (std::exchange(missing_roles_, roles) == roles || roles.empty()) return;
  const bool joins_by_hand = run_.job().trainer().external() && run_.job().trainer().command().empty();
  if (run_.job().launcher().kind() != "local" && !joins_by_hand) {
    return Print(absl::StrCat("waiting for a worker (", roles, "); `baton status` shows the run's roles"));
  }
  if (UsesServers(run_.job()) && roles == "inference") {
    return Print(
        absl::StrCat("waiting for a server; add one with: baton worker ", ShellWord(run_folder), " --url URL"));
  }
  if (run_.job().trainer().external() && roles.ends_with("trainer")) {
    Print(absl::StrCat("waiting for your trainer; it joins with BATON_RUN=", ShellWord(run_folder)));
    if (roles == "trainer") return;
    return Print(absl::StrCat("waiting for a worker; start one with: baton worker ", ShellWord(run_folder)));
  }
  Print(absl::StrCat("waiting for a worker; start one with: baton worker ", ShellWord(run_folder), " --roles ", roles));
}

void ProgressDisplay::Warn(const std::string& text) {
  if (warnings_.size() >= kMaxWarnings || !warnings_.insert(text).second) return;
  Print("warning: " + text);
  if (warnings_.size() == kMaxWarnings) Print("warning: no more are shown; `baton export` has each rollout's note");
}

void ProgressDisplay::Clear() {
  if (terminal_) std::fputs(kEraseLine, stderr);
}

void ProgressDisplay::Print(std::string_view line) {
  absl::FPrintF(stderr, "%s%s\n", terminal_ ? kEraseLine : "", EscapeForTerminal(line));
  last_shown_ = MonotonicNow();
}

}  // namespace baton
