#include "sandbox/guest/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "sandbox/guest/files.h"
#include "sandbox/guest/protocol.h"

namespace baton::guest {
namespace {

// Shared with the child, which runs in our memory until it has called exec.
struct Exec {
  const Launch& launch;
  int null;
  std::vector<char*> argv;
  std::vector<char*> environment;
  int error = 0;
};

std::vector<char*> Pointers(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void EnterWorkspace() {
  if (::chdir(kWorkspace) == 0) return;
  ::mkdir(kWorkspace, 0755);
  std::ignore = ::chdir(kWorkspace);  // If the agent has put a file there, the command starts in /.
}

int RunChild(void* argument) {
  Exec& exec = *static_cast<Exec*>(argument);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::setsid();
  EnterWorkspace();
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) ::dup2(exec.null, standard);
  for (const auto& [ours, theirs] : exec.launch.fds) ::dup2(ours, theirs);
  if (exec.launch.program >= 0) {
    ::syscall(SYS_execveat, exec.launch.program, "", exec.argv.data(), exec.environment.data(), AT_EMPTY_PATH);
  } else {
    environ = exec.environment.data();
    ::execvp(exec.argv[0], exec.argv.data());
  }
  exec.error = errno;
  return EXIT_FAILURE;
}

int MillisUntil(Deadline deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
  return static_cast<int>(std::clamp<int64_t>(left.count(), 0, INT32_MAX));
}

}  // namespace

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

Children::Children(int node_socket, UniqueFd oom_score)
    : node_socket_(node_socket), oom_score_(std::move(oom_score)), null_(::open("/dev/null", O_RDWR | O_CLOEXEC)) {
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  ::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_SETMASK, &child, nullptr);
  signals_.Reset(::signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!signals_.valid() || !null_.valid()) ::_exit(EXIT_FAILURE);
}

std::optional<pid_t> Children::Start(const Launch& launch) {
  Exec exec{launch, null_.get(), Pointers(launch.argv), Pointers(launch.environment)};
  // execvp copies the argument pointers to the stack when it falls back to /bin/sh.
  alignas(16) static char stack[1 << 20];
  char** const own_environment = environ;
  // The child inherits this score, so that the kernel kills the agent's processes first when memory runs out.
  WriteBytes(oom_score_.get(), "1000");
  const pid_t pid = ::clone(RunChild, std::end(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &exec);
  const int error = pid < 0 ? errno : exec.error;
  WriteBytes(oom_score_.get(), "0");
  environ = own_environment;
  if (error == 0) return pid;
  if (pid > 0) ::waitpid(pid, nullptr, 0);
  errno = error;
  return std::nullopt;
}

std::optional<ChildEvent> Children::Reap(pid_t pid) {
  std::optional<ChildEvent> event;
  int status = 0;
  for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
    if (child != pid) continue;
    event = {.kind = WIFSTOPPED(status) ? ChildEvent::Kind::kStopped : ChildEvent::Kind::kExited,
             .exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status)};
  }
  return event;
}

ChildEvent Children::Await(pid_t pid, std::span<const OutputPipe* const> pipes, Deadline deadline) {
  std::vector<pollfd> watched = {{.fd = node_socket_, .events = POLLRDHUP}, {.fd = signals_.get(), .events = POLLIN}};
  for (const OutputPipe* pipe : pipes) watched.push_back({.fd = pipe->reader(), .events = POLLIN});
  while (true) {
    const int millis = MillisUntil(deadline);
    ::poll(watched.data(), watched.size(), millis);
    if (watched[0].revents != 0) ::_exit(EXIT_SUCCESS);
    signalfd_siginfo signal{};
    const bool signalled = watched[1].revents != 0 && ::read(signals_.get(), &signal, sizeof signal) > 0;
    const std::optional<ChildEvent> event = signalled ? Reap(pid) : std::nullopt;
    for (const OutputPipe* pipe : pipes) pipe->Drain();
    if (event && (millis > 0 || event->kind == ChildEvent::Kind::kExited)) return *event;
    if (millis == 0) return {};
  }
}

}  // namespace baton::guest
