#include "sandbox/guest/process_table.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "base/unique_fd.h"
#include "sandbox/guest/agent_side.h"

namespace baton::guest {
namespace {

struct Process {
  char state = 'Z';
  pid_t parent = 0;

  bool stopped() const { return state == 'T' || state == 't'; }
};

using ProcessTable = std::map<pid_t, Process>;

Process ReadProcess(pid_t pid) {
  const UniqueFd fd(::openat(ProcFolder(), ProcPath(std::to_string(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC));
  char line[512] = {};
  if (::read(fd.get(), line, sizeof line - 1) <= 0) return {};
  // "pid (name) state parent ...", where the name may hold any character.
  const char* name_end = std::strrchr(line, ')');
  if (name_end == nullptr || std::strlen(name_end) < 5) return {};
  return {.state = name_end[2], .parent = static_cast<pid_t>(std::strtol(name_end + 4, nullptr, 10))};
}

bool IsBesideSystem() { return IsInMachine() && ::getpid() != 1; }

ProcessTable ReadLiving(pid_t except = 0) {
  ProcessTable table;
  DIR* folder = ::fdopendir(::openat(ProcFolder(), ProcPath(".").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder == nullptr) return table;
  const pid_t guest = ::getpid();
  while (const dirent* entry = ::readdir(folder)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry->d_name, nullptr, 10));
    if (pid <= 1 || pid == guest || pid == except) continue;
    // A confined guest lists the whole machine's, and can signal exactly its own.
    if (IsConfined() && ::kill(pid, 0) != 0) continue;
    if (IsBesideSystem() && !IsInTreeOf(guest, pid)) continue;
    if (const Process process = ReadProcess(pid); process.state != 'Z') table[pid] = process;
  }
  ::closedir(folder);
  return table;
}

// With SIGSTOP or SIGKILL, after which a process forks no more.
void SignalAll(int signal) {
  if (!IsBesideSystem()) return static_cast<void>(::kill(-1, signal));
  Pids signalled;
  for (size_t known = SIZE_MAX; std::exchange(known, signalled.size()) != signalled.size();) {
    for (const auto& [pid, process] : ReadLiving()) {
      if (signalled.insert(pid).second) ::kill(pid, signal);
    }
  }
}

// The kernel has no event for the state of a process that is not our child. Gives up after about two seconds.
template <typename Predicate>
void AwaitEveryProcess(Predicate is_settled) {
  using namespace std::chrono_literals;
  for (auto pause = 250us; pause < 2s && !std::ranges::all_of(ReadLiving(), is_settled); pause *= 2) {
    std::this_thread::sleep_for(pause);
  }
}

bool DescendsFrom(pid_t pid, const Pids& ancestors, const ProcessTable& table) {
  for (size_t steps = 0; steps <= table.size() && table.contains(pid); ++steps, pid = table.at(pid).parent) {
    if (ancestors.contains(pid)) return true;
  }
  return false;
}

}  // namespace

Pids LivingProcesses(pid_t except) {
  Pids pids;
  for (const auto& [pid, process] : ReadLiving(except)) pids.insert(pid);
  return pids;
}

bool IsInTreeOf(pid_t root, pid_t pid) {
  constexpr int kMostSteps = 1000;
  constexpr pid_t kKernelThreadsParent = 2;
  const pid_t guest = ::getpid();
  pid_t at = pid;
  for (int step = 0; step < kMostSteps && root != 0; ++step) {
    if (at == root) return true;
    if (at == guest || at <= (IsBesideSystem() ? kKernelThreadsParent : 0)) return false;
    const pid_t parent = ReadProcess(at).parent;
    if (parent == 0 && at == pid) return false;
    at = parent == 0 ? pid : parent;  // An ancestor has just ended, and its children have a new parent.
  }
  return false;
}

Pids PauseAll() {
  const ProcessTable before = ReadLiving();
  SignalAll(SIGSTOP);
  // A process in uninterruptible sleep, such as the parent of a stopped vfork child, stops before it runs again.
  AwaitEveryProcess([](const auto& entry) { return entry.second.stopped() || entry.second.state == 'D'; });
  Pids paused = LivingProcesses(0);
  std::erase_if(paused, [&](pid_t pid) { return before.contains(pid) && before.at(pid).stopped(); });
  return paused;
}

void Resume(const Pids& paused) {
  for (const pid_t pid : paused) ::kill(pid, SIGCONT);
}

void KillAllExcept(const Pids& spared) {
  if (spared.empty()) {
    SignalAll(SIGKILL);
    AwaitEveryProcess([](const auto&) { return false; });
    return;
  }
  const Pids paused = PauseAll();  // So that nothing forks while we choose.
  const ProcessTable table = ReadLiving();
  Pids killed;
  for (const auto& [pid, process] : table) {
    if (!DescendsFrom(pid, spared, table) && ::kill(pid, SIGKILL) == 0) killed.insert(pid);
  }
  Resume(paused);
  AwaitEveryProcess([&](const auto& entry) { return !killed.contains(entry.first); });
}

}  // namespace baton::guest
