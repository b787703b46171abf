#include "tools/launcher/run_control.h"

#include <algorithm>
#include <csignal>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/process_handle.h"
#include "base/status.h"
#include "tools/launcher/run_lock.h"
#include "tools/launcher/signal_queue.h"

namespace baton {
namespace {

constexpr absl::Duration kLockPollInterval = absl::Milliseconds(10);
constexpr absl::Duration kStartAllowance = absl::Seconds(90);

bool HasWorkers(const RunFolder& folder) {
  return std::ranges::any_of(RunLock::Processes(folder), [](const JobProcess& process) {
    return process.role == "worker" || process.role == "trainer";
  });
}

}  // namespace

absl::Status PreemptRun(const RunFolder& folder, bool only_workers) {
  const absl::Time deadline = MonotonicNow() + kStartAllowance;
  for (; RunLock::IsHeld(folder); absl::SleepFor(kLockPollInterval)) {
    if (MonotonicNow() > deadline)
      return absl::UnavailableError(folder.root.string() + " is locked, but has no launcher");
    const std::vector<JobProcess> processes = RunLock::Processes(folder);
    if (processes.empty()) continue;
    const JobProcess& named = processes.front();
    if (named.host != HostName()) return BadInput(folder.root.string(), " is running on ", named.host, "; ask there");
    const ProcessHandle launcher(named.pid);
    // Still being named now that we hold it shows that its pid had not passed to another process.
    if (!launcher.valid() || !std::ranges::count(RunLock::Processes(folder), named)) continue;
    if (!launcher.Signal(only_workers ? kPreemptWorkersSignal : SIGTERM) && !launcher.HasEnded()) {
      return ErrnoError("cannot signal the launcher of " + folder.root.string());
    }
    launcher.Signal(SIGCONT);  // After Ctrl-Z its children run on.
    while (!launcher.HasEnded(kLockPollInterval) && (!only_workers || HasWorkers(folder))) continue;
    break;
  }
  return absl::OkStatus();
}

}  // namespace baton
