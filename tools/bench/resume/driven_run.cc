#include "tools/bench/resume/driven_run.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/str_split.h"
#include "base/clock.h"
#include "base/files.h"
#include "base/json.h"
#include "base/layout.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr absl::Duration kPatience = absl::Minutes(10);
constexpr size_t kQuotedLogBytes = 1000;

absl::StatusOr<UniqueFd> OpenLog(const fs::path& path) {
  UniqueFd log(::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (!log.valid()) return ErrnoError("cannot create " + path.string());
  return log;
}

}  // namespace

DrivenRun::~DrivenRun() { Stop().IgnoreError(); }

absl::Status DrivenRun::Start(const fs::path& job, const Settings& settings) {
  return Launch({"run", job, "--out", folder_.root}, settings);
}

absl::Status DrivenRun::Resume(const Settings& settings) { return Launch({"resume", folder_.root}, settings); }

absl::Status DrivenRun::Launch(std::vector<std::string> arguments, const Settings& settings) {
  arguments.insert(arguments.begin(), SiblingProgram("baton"));
  for (const std::string& setting : settings) arguments.insert(arguments.end(), {"--set", setting});
  ASSIGN_OR_RETURN(const UniqueFd output, OpenLog(log()));
  ASSIGN_OR_RETURN(
      Subprocess launcher,
      Subprocess::Spawn({.argv = std::move(arguments), .stdout_fd = output.get(), .stderr_fd = output.get()}));
  launcher_.emplace(std::move(launcher));
  return absl::OkStatus();
}

absl::Status DrivenRun::WaitUntil(absl::FunctionRef<bool()> condition, absl::Duration poll) {
  for (const absl::Time deadline = MonotonicNow() + kPatience; !condition();) {
    if (launcher_->Wait(poll)) return Failure("ended early");
    if (MonotonicNow() > deadline) return Failure("makes no progress");
  }
  return absl::OkStatus();
}

absl::Status DrivenRun::WaitFor(absl::Duration time) {
  return launcher_->Wait(time) ? Failure("ended early") : absl::OkStatus();
}

absl::Status DrivenRun::WaitForMoreSteps(int steps) {
  const int64_t wanted = CountSteps() + steps;
  return WaitUntil([&] { return CountSteps() >= wanted; });
}

void DrivenRun::GiveNotice() { launcher_->Signal(SIGTERM); }

absl::Status DrivenRun::AwaitExit(int exit_code) {
  const std::optional<int> actual = launcher_->Wait(kPatience);
  if (!actual) return Failure("does not end");
  return actual == exit_code ? absl::OkStatus() : Failure(absl::StrCat("ended with exit code ", *actual));
}

absl::Status DrivenRun::Preempt() {
  GiveNotice();
  return AwaitExit(kExitPreempted);
}

absl::Status DrivenRun::Stop() {
  if (!launcher_) return absl::OkStatus();
  const absl::Status stopped = Command("stop").status();
  launcher_.reset();
  return stopped;
}

absl::StatusOr<pid_t> DrivenRun::ProcessOf(const std::string& role) const {
  ASSIGN_OR_RETURN(const std::string output, Command("status"));
  ASSIGN_OR_RETURN(const Json status, ParseJson(output));
  for (const Json& process : status.at("processes")) {
    if (process.at("role") == role) return process.at("pid").get<pid_t>();
  }
  return Failure("has no " + role);
}

absl::StatusOr<std::vector<StepMetrics>> DrivenRun::Steps() const {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder_.metrics()));
  std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
  lines.pop_back();
  std::vector<StepMetrics> steps;
  for (const std::string_view line : lines) {
    ASSIGN_OR_RETURN(const Json metrics, ParseJson(line));
    StepMetrics& step = steps.emplace_back();
    for (const auto& [name, value] : metrics.items()) {
      if (value.is_number()) step[name] = value;
    }
  }
  return steps;
}

absl::StatusOr<std::string> DrivenRun::Command(const std::string& name) const {
  ASSIGN_OR_RETURN(const UniqueFd errors, OpenLog(log()));
  ASSIGN_OR_RETURN(
      CapturedOutput result,
      RunAndCapture({.argv = {SiblingProgram("baton"), name, folder_.root, "--json"}, .stderr_fd = errors.get()}));
  if (result.exit_code != 0) return Failure("failed `baton " + name + "`");
  return std::move(result.output);
}

absl::Status DrivenRun::Failure(std::string_view what) const {
  const std::string output = ReadFile(log()).value_or("");
  return absl::InternalError(absl::StrCat("the run ", folder_.root.filename().string(), " ", what,
                                          ". Its last output:\n",
                                          output.substr(output.size() - std::min(output.size(), kQuotedLogBytes))));
}

int64_t DrivenRun::CountSteps() const { return std::ranges::count(ReadFile(folder_.metrics()).value_or(""), '\n'); }

double Sum(const std::vector<StepMetrics>& steps, const std::string& name) {
  double sum = 0;
  for (const StepMetrics& step : steps) {
    if (step.contains(name)) sum += step.at(name);
  }
  return sum;
}

}  // namespace baton
