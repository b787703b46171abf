#include "sandbox/guest/shell.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <utility>

#include "sandbox/guest/files.h"
#include "sandbox/guest/process_table.h"

namespace baton::guest {
namespace {

using enum ChildEvent::Kind;

// Clear of the descriptors that scripts choose by habit, and of those that bash chooses.
constexpr int kScriptFd = 40;
constexpr int kReportFd = 41;
constexpr int kOutputFd = 42;

constexpr size_t kMaxReportBytes = 4 << 20;
constexpr int64_t kStartMillis = 10'000;
constexpr int64_t kLastReportMillis = 1'000;

// One line, so that bash numbers each script's lines from 1. `builtin` gets past the agent's functions. The report is
// in the loop's condition, so that no `continue` can skip it, and the inner `for` absorbs a stray `break`. Bash undoes
// the redirections of `eval` afterwards, whatever the script does with `exec`.
std::string MainLoop() {
  const std::string script = std::to_string(kScriptFd);
  const std::string output = std::to_string(kOutputFd);
  const std::string report = "{ " + std::string(kPrintReport) + "; } 2>/dev/null >&" + std::to_string(kReportFd);
  const std::string report_unless_new =
      "case ${__baton_new-} in 1) unset __baton_new;; *) " + report + " || builtin exit;; esac";
  const std::string await_script =
      "until IFS= builtin read -rd '' -u " + script + " __baton; do builtin kill -STOP $$; done";
  const std::string evaluate =
      "builtin eval -- \"$__baton\" </dev/null >&" + output + " 2>&1 " + script + "<&- " + output + ">&-";
  // An unclosed `$(` leaves the parser of bash 5.2 writing outside its buffers, until a plain syntax error resets it.
  const std::string reset = "builtin set +e; builtin command eval ')'";
  return "trap " + Quote(report) + " EXIT; __baton_new=1; while " + report_unless_new + "; " + reset + "; " +
         await_script + "; do for _ in 1; do " + evaluate + "; done; done";
}

}  // namespace

Shell::Shell(Children& children, int bash, std::vector<std::string> environment, ShellState state)
    : children_(children),
      bash_(bash),
      environment_(std::move(environment)),
      state_(std::move(state)),
      pipe_([this](std::string_view bytes) { output_.Append(bytes); }) {}

bool Shell::Start(bool restore) {
  // New files, because the children of an earlier shell may still hold the old ones.
  script_.Reset(::memfd_create("script", MFD_CLOEXEC));
  report_.Reset(::memfd_create("report", MFD_CLOEXEC));
  ::fcntl(report_.get(), F_SETFL, O_APPEND);
  const Launch launch{.program = bash_,
                      .argv = {"bash", "--norc", "-c", MainLoop()},
                      .environment = environment_,
                      .fds = {{script_.get(), kScriptFd}, {report_.get(), kReportFd}, {pipe_.writer(), kOutputFd}}};
  pid_ = children_.Start(launch).value_or(0);
  if (pid_ == 0) return false;
  const Instant deadline = children_.After(kStartMillis);
  ChildEvent event = children_.Await(pid_, {}, deadline);
  if (event.kind == kStopped && restore) event = Evaluate(RestoreScript(state_), deadline);
  if (event.kind == kStopped) return true;
  if (event.kind == kDeadline) ::kill(pid_, SIGKILL);
  pid_ = 0;
  return false;
}

bool Shell::Restart() {
  if (Start(state_ != ShellState{kWorkspace})) return true;
  // The agent's other processes may have used up the pids or the memory, or its state may be one that ends a shell.
  KillAllExcept({});
  children_.Reap(0);
  return Start(true) || Start(false);
}

ChildEvent Shell::AwaitReport(Instant deadline) {
  while (true) {
    ::kill(pid_, SIGCONT);
    const ChildEvent event = children_.Await(pid_, std::array{&std::as_const(pipe_)}, deadline);
    // A stop without a report is the agent's own SIGSTOP.
    if (event.kind != kStopped || !ReadStart(report_.get(), 1).empty()) return event;
  }
}

ChildEvent Shell::Evaluate(const std::string& script, Instant deadline) {
  // The shell shares the file offset with us.
  const bool written = ::ftruncate(report_.get(), 0) == 0 && ::ftruncate(script_.get(), 0) == 0 &&
                       ::pwrite(script_.get(), script.c_str(), script.size() + 1, 0) > std::ssize(script) &&
                       ::lseek(script_.get(), 0, SEEK_SET) == 0;
  if (!written) ::kill(pid_, SIGKILL);
  return AwaitReport(deadline);
}

int Shell::TakeReport() {
  ShellReport report = ParseReport(ReadStart(report_.get(), kMaxReportBytes), environment_);
  if (report.state) state_ = *std::move(report.state);
  return report.exit_code;
}

// SIGTERM makes bash run its EXIT trap, which reports what the script had done to the shell so far.
void Shell::Interrupt() {
  ::kill(pid_, SIGTERM);
  AwaitReport(children_.After(kLastReportMillis));
}

Outcome Shell::Run(const RunScript& request) {
  children_.Reap(0);
  if (!children_.IsRunning(pid_)) pid_ = 0;  // It was killed between commands.
  if (pid_ == 0 && !Restart()) {
    return {.exit_code = kCannotRunExitCode, .output = "baton: no shell can start in this sandbox\n", .crashed = true};
  }
  output_ = BoundedOutput(request.max_output_bytes);
  const Pids earlier = LivingProcesses(pid_);
  const ChildEvent event = Evaluate(request.script, children_.After(request.timeout_millis));
  if (event.kind == kDeadline) {
    Interrupt();
    children_.KillCommand(earlier);
    children_.Reap(0);
    pipe_.Drain();
  }
  const int reported_code = TakeReport();
  Outcome outcome{.exit_code = event.kind == kStopped  ? reported_code
                               : event.kind == kExited ? event.exit_code
                                                       : kKilledExitCode,
                  .output = output_.Text(),
                  .omitted_bytes = static_cast<int64_t>(output_.omitted_bytes()),
                  .timed_out = event.kind == kDeadline};
  // At once, so that a command which has made shells impossible is the one that gets the blame.
  if (event.kind != kStopped) outcome.crashed = !Restart();
  return outcome;
}

}  // namespace baton::guest
