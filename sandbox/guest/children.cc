#include "sandbox/guest/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "sandbox/guest/files.h"
#include "sandbox/guest/protocol.h"

namespace baton::guest {
namespace {

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

void EnterWorkspace() {
  if (::chdir(kWorkspace) == 0) return;
  ::mkdir(kWorkspace, 0755);
  std::ignore = ::chdir(kWorkspace);  // If the agent has put a file there, the command starts in /.
}

void BecomeProgram(const Launch& launch, int null) {
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::setsid();
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) ::dup2(null, standard);
  for (const auto& [ours, theirs] : launch.fds) ::dup2(ours, theirs);
  if (launch.takes_terminal && ::ioctl(STDIN_FILENO, TIOCSCTTY, 0) != 0) return;
  const std::vector<char*> argv = Pointers(launch.argv);
  std::vector<char*> environment = Pointers(launch.environment);
  if (launch.program >= 0) {
    ::syscall(SYS_execveat, launch.program, "", argv.data(), environment.data(), AT_EMPTY_PATH);
  } else {
    environ = environment.data();
    ::execvp(argv[0], argv.data());
  }
}

OutputPipe::OutputPipe(Sink sink) : sink_(std::move(sink)) {
  int ends[2] = {-1, -1};
  if (::pipe2(ends, O_CLOEXEC) != 0) ::_exit(EXIT_FAILURE);
  reader_.Reset(ends[0]);
  writer_.Reset(ends[1]);
  // The agent can open a reading end of its own through /proc and empty the pipe between our poll and our read.
  ::fcntl(reader(), F_SETFL, O_NONBLOCK);
}

void OutputPipe::Drain() const {
  int pending = 0;
  ::ioctl(reader(), FIONREAD, &pending);
  if (pending <= 0) return;
  std::string bytes(pending, '\0');
  const ssize_t count = ::read(reader(), bytes.data(), bytes.size());
  if (count > 0) sink_(std::string_view(bytes).substr(0, count));
}

Children::Children(NodeLink& node, UniqueFd oom_score)
    : node_(node), oom_score_(std::move(oom_score)), null_(::open("/dev/null", O_RDWR | O_CLOEXEC)) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  ::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_SETMASK, &child, nullptr);
  signals_.Reset(::signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!signals_.valid() || !null_.valid()) ::_exit(EXIT_FAILURE);
}

pid_t Children::Fork() {
  // The child inherits this score, so that the kernel kills the agent's processes first when memory runs out.
  WriteBytes(oom_score_.get(), "1000");
  // Not vfork: the child may be frozen before its exec, and we must still be able to expire.
  const pid_t pid = ::fork();
  if (pid == 0) {
    node_.EnterAgentSide();
    return 0;
  }
  const int error = errno;
  WriteBytes(oom_score_.get(), "0");
  errno = error;
  return pid;
}

pid_t Children::ForkSession() {
  const pid_t pid = Fork();
  if (pid > 0) sessions_.insert(pid);
  return pid;
}

void Children::KillCommand(Pids earlier) const {
  earlier.insert(sessions_.begin(), sessions_.end());
  KillAllExcept(earlier);
}

bool Children::TakeSignal() const {
  signalfd_siginfo signal{};
  return ::read(signals_.get(), &signal, sizeof signal) > 0;
}

std::optional<pid_t> Children::Start(const Launch& launch) {
  int ends[2] = {-1, -1};
  if (::pipe2(ends, O_CLOEXEC) != 0) return std::nullopt;
  const UniqueFd failure(ends[0]);
  UniqueFd report_failure(ends[1]);
  int gate[2] = {-1, -1};
  if (launch.on_tree_root && ::pipe2(gate, O_CLOEXEC) != 0) return std::nullopt;
  const UniqueFd await_gate(gate[0]);
  UniqueFd hold_gate(gate[1]);
  const pid_t pid = Fork();
  if (pid == 0) {
    if (launch.on_tree_root) {
      ::prctl(PR_SET_CHILD_SUBREAPER, 1);
      hold_gate.Reset();
      std::ignore = ::read(await_gate.get(), gate, 1);
    }
    if (launch.folder.empty() || ::chdir(launch.folder.c_str()) != 0) EnterWorkspace();
    BecomeProgram(launch, null_.get());
    std::ignore = ::write(report_failure.get(), &errno, sizeof errno);
    ::_exit(EXIT_FAILURE);
  }
  int error = errno;
  report_failure.Reset();
  if (pid > 0 && launch.on_tree_root) launch.on_tree_root(pid);
  hold_gate.Reset();
  if (pid > 0) {
    for (pollfd ended{.fd = failure.get(), .events = POLLIN}; ended.revents == 0;) node_.Wait({&ended, 1});
    if (::read(failure.get(), &error, sizeof error) <= 0) return *programs_.insert(pid).first;
    ::kill(pid, SIGKILL);  // It may have been frozen before its exit.
    ::waitpid(pid, nullptr, 0);
  }
  errno = error;
  return std::nullopt;
}

std::optional<ChildEvent> Children::Reap(pid_t pid) {
  std::optional<ChildEvent> event;
  int status = 0;
  for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
    if (!WIFSTOPPED(status)) {
      programs_.erase(child);
      sessions_.erase(child);
    } else if (sessions_.contains(child)) {
      ::kill(child, SIGCONT);
    }
    if (child != pid) continue;
    event = {.kind = WIFSTOPPED(status) ? ChildEvent::Kind::kStopped : ChildEvent::Kind::kExited,
             .exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)};
  }
  return event;
}

ChildEvent Children::Await(pid_t pid, std::span<const OutputPipe* const> pipes, Instant deadline) {
  std::vector<pollfd> watched = {{.fd = signals_.get(), .events = POLLIN}};
  for (const OutputPipe* pipe : pipes) watched.push_back({.fd = pipe->reader(), .events = POLLIN});
  while (true) {
    const bool overdue = node_.Now() >= deadline;
    node_.Wait(watched, deadline);
    const std::optional<ChildEvent> event = watched[0].revents != 0 && TakeSignal() ? Reap(pid) : std::nullopt;
    for (const OutputPipe* pipe : pipes) pipe->Drain();
    if (event && (!overdue || event->kind == ChildEvent::Kind::kExited)) return *event;
    if (overdue) return {};
  }
}

}  // namespace baton::guest
