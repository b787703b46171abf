#include "tools/sandbox/run.h"

#include <poll.h>
#include <unistd.h>

#include <climits>
#include <iostream>

#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/requests.h"
#include "sandbox/sandbox.h"
#include "sandbox/stop_signals.h"
#include "tools/sandbox/installation.h"

namespace baton::sandbox {
namespace {

constexpr int kTimedOutExitCode = 124;

absl::Status CheckOptions(const RunOptions& options) {
  if (!(options.timeout_seconds >= 0)) return BadInput("--timeout must be a number of seconds, or 0 for none");
  return ResolveSpec(options.spec).status();
}

// Only about limits that the user asked for: standard error is otherwise the command's.
void WarnOfUnenforcedLimits(const Platform& platform, const proto::SandboxLimits& limits) {
  for (const container::Shortcoming& shortcoming : platform.host->Shortcomings()) {
    const bool asked = shortcoming.limit == "memory" ? limits.memory_bytes() != 0
                       : shortcoming.limit == "pids" ? limits.pids() != 0
                                                     : shortcoming.limit == "cpu" && limits.cpus() != 0;
    if (asked) std::cerr << "baton: " << shortcoming.problem << ' ' << shortcoming.remedy << '\n';
  }
}

// In pieces that cannot block, so that a signal ends us even while nothing reads our output.
absl::Status Forward(const guest::Output& output, StopSignals& stop_signals) {
  constexpr int kSignalCheckMillis = 100;
  pollfd stream{.fd = output.is_error ? STDERR_FILENO : STDOUT_FILENO, .events = POLLOUT};
  for (std::string_view rest = output.bytes; !rest.empty();) {
    if (::poll(&stream, 1, kSignalCheckMillis) > 0) {
      const std::string_view piece = rest.substr(0, PIPE_BUF);
      RETURN_IF_ERROR(WriteAll(stream.fd, piece));
      rest.remove_prefix(piece.size());
    } else if (stop_signals.Await() != 0) {
      return absl::CancelledError();
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> RunInNewSandbox(const RunOptions& options) {
  RETURN_IF_ERROR(CheckOptions(options));
  StopSignals stop_signals;
  ASSIGN_OR_RETURN(const Platform platform,
                   WithContext(Platform::Open(InstalledPlatform()), "cannot run sandboxes (see `baton doctor`)"));
  WarnOfUnenforcedLimits(platform, options.spec.limits());
  ASSIGN_OR_RETURN(const auto sandbox,
                   Sandbox::Create(platform, options.spec, [&] { return stop_signals.Await() != 0; }));
  const absl::Duration timeout =
      options.timeout_seconds > 0 ? absl::Seconds(options.timeout_seconds) : absl::InfiniteDuration();
  const absl::StatusOr<proto::ExecResult> result =
      sandbox->Run(options.argv, timeout, [&](const guest::Output& output) { return Forward(output, stop_signals); });
  if (const int signal = stop_signals.Await(); signal != 0) return 128 + signal;
  RETURN_IF_ERROR(result.status());
  std::cerr << EscapeForTerminal(result->output());
  if (result->out_of_memory()) std::cerr << "baton: the sandbox ran out of memory\n";
  if (!result->timed_out()) return result->exit_code();
  std::cerr << "baton: timed out after " << options.timeout_seconds << " s\n";
  return kTimedOutExitCode;
}

}  // namespace baton::sandbox
