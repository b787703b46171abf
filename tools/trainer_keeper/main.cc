// baton-trainer RUN FOLDER COMMAND. Runs a job's trainer.command, and makes all of its processes behave as one worker:
// SIGTERM reaches each, and none outlives this one. A process group would not do, since torchrun and the like start
// their ranks in sessions of their own.
//
// It is two processes, the second a child of the first, so that when SIGKILL takes either, the other ends the rest.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr int kExitFailure = 1;
constexpr int kExitBadInput = 2;
constexpr int kKilledBySignal = 128;
constexpr int kParentDied = SIGUSR1;

// Parents come before their children.
std::vector<pid_t> Descendants() {
  std::multimap<pid_t, pid_t> children;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc", error), end; !error && entry != end; entry.increment(error)) {
    std::ostringstream stat;
    stat << std::ifstream(entry->path() / "stat").rdbuf();
    const std::string text = stat.str();
    std::istringstream after_name(text.substr(text.rfind(')') + 1));
    const auto pid = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    char state = 0;
    if (pid_t parent = 0; pid > 0 && after_name >> state >> parent) children.emplace(parent, pid);
  }
  std::vector<pid_t> found = {::getpid()};
  for (size_t i = 0; i < found.size(); ++i) {
    while (const auto child = children.extract(found[i])) found.push_back(child.mapped());
  }
  found.erase(found.begin());
  return found;
}

// Those that one forks meanwhile become our children when it dies, and are found by the next round.
void KillDescendants() {
  do {
    for (const pid_t pid : Descendants()) ::kill(pid, SIGKILL);
    if (::wait(nullptr) < 0) return;
    while (::waitpid(-1, nullptr, WNOHANG) > 0) continue;
  } while (true);
}

// Waits for `child`, ends what it leaves, and returns its exit code. After SIGTERM the others may first end by
// themselves: a shell dies of it at once, while the trainer that it started writes a checkpoint.
int Keep(pid_t child, const sigset_t& signals, bool signal_all) {
  std::optional<int> exit_code;
  bool noticed = false;
  for (int signal = 0; ::sigwait(&signals, &signal) == 0 && signal != kParentDied;) {
    if (signal != SIGCHLD && !noticed) {
      noticed = true;
      for (const pid_t pid : signal_all ? Descendants() : std::vector{child}) ::kill(pid, SIGTERM);
    }
    pid_t ended = 0;
    for (int status = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == child) exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : kKilledBySignal + WTERMSIG(status);
    }
    if (exit_code && !(noticed && signal_all && ended == 0)) break;
  }
  KillDescendants();
  return exit_code.value_or(kKilledBySignal + SIGKILL);
}

// Returns 0 in the child, whose orphans this process then adopts.
pid_t ForkAndAdopt() {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t child = ::fork();
  if (child >= 0) return child;
  std::perror("baton: cannot fork");
  std::_Exit(kExitFailure);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::fputs("usage: baton-trainer RUN FOLDER COMMAND\n", stderr);
    return kExitBadInput;
  }
  if (::chdir(argv[2]) != 0) {
    std::perror(("baton: cannot enter trainer.folder " + std::string(argv[2])).c_str());
    return kExitBadInput;
  }
  const pid_t first = ::getpid();
  ::setenv("BATON_RUN", argv[1], /*replace=*/1);
  // The trainer joins under this pid, by which the launcher finds it if it gets stuck.
  ::setenv("BATON_TRAINER_PID", std::to_string(first).c_str(), /*replace=*/1);
  ::setenv("PYTHONUNBUFFERED", "1", /*replace=*/0);  // Or a trainer that is killed would leave no log.

  sigset_t signals;
  sigset_t unblocked;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGCHLD, kParentDied}) sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, &unblocked);
  if (const pid_t second = ForkAndAdopt()) return Keep(second, signals, /*signal_all=*/false);

  if (::prctl(PR_SET_PDEATHSIG, kParentDied) != 0 || ::getppid() != first) return kExitFailure;
  if (const pid_t shell = ForkAndAdopt()) {
    const int exit_code = Keep(shell, signals, /*signal_all=*/true);
    // The shell could not find or run the command, and would not the next time.
    return exit_code == 126 || exit_code == 127 ? kExitBadInput : exit_code;
  }
  ::sigprocmask(SIG_SETMASK, &unblocked, nullptr);
  ::execl("/bin/sh", "sh", "-c", argv[3], nullptr);
  std::perror("baton: cannot run /bin/sh");
  return kExitBadInput;
}
