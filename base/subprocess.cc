#include "base/subprocess.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

#include "absl/time/clock.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {
namespace {

// Runs between fork and exec, so it makes only async-signal-safe calls. Returns only on failure, with errno set.
void ExecChild(const SpawnOptions& options, char* const* argv, pid_t parent) {
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::signal(SIGPIPE, SIG_DFL);
  ::setsid();
  if (!options.outlives_parent && (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent)) return;
  if (::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) < 0) return;
  if (options.stdout_fd >= 0 && ::dup2(options.stdout_fd, STDOUT_FILENO) < 0) return;
  if (options.stderr_fd >= 0 && ::dup2(options.stderr_fd, STDERR_FILENO) < 0) return;
  if (!options.folder.empty() && ::chdir(options.folder.c_str()) != 0) return;
  ::execvp(argv[0], argv);
}

struct Pipe {
  UniqueFd reader;
  UniqueFd writer;
};

absl::StatusOr<Pipe> MakePipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return ErrnoError("cannot create a pipe");
  return Pipe{UniqueFd(ends[0]), UniqueFd(ends[1])};
}

}  // namespace

absl::StatusOr<Subprocess> Subprocess::Spawn(const SpawnOptions& options) {
  std::vector<char*> argv;
  argv.reserve(options.argv.size() + 1);
  for (const std::string& argument : options.argv) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  ASSIGN_OR_RETURN(Pipe failure, MakePipe());
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) return ErrnoError("cannot fork");
  if (pid == 0) {
    ExecChild(options, argv.data(), parent);
    const int error = errno;
    ::_exit(::write(failure.writer.get(), &error, sizeof error) > 0 ? 127 : 126);
  }
  failure.writer.Reset();
  ProcessHandle handle(pid);
  int error = handle.valid() ? 0 : errno;
  if (error != 0 || TEMP_FAILURE_RETRY(::read(failure.reader.get(), &error, sizeof error)) > 0) {
    ::kill(pid, SIGKILL);
    ::waitpid(pid, nullptr, 0);
    const std::string place = options.folder.empty() ? "" : " in " + options.folder.string();
    errno = error;
    return ErrnoError("cannot run " + options.argv.front() + place);
  }
  return Subprocess(pid, std::move(handle), options.outlives_parent);
}

Subprocess::~Subprocess() {
  if (!handle_.valid() || outlives_parent_) return;
  Signal(SIGKILL);
  Wait();
}

void Subprocess::Signal(int signal) {
  if (!exit_code_) ::kill(pid_, signal);
}

std::optional<int> Subprocess::Wait(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!exit_code_) {
    const absl::Duration left = std::clamp(deadline - absl::Now(), absl::ZeroDuration(), absl::Hours(1));
    int status = 0;
    if (handle_.HasEnded(left)) {
      TEMP_FAILURE_RETRY(::waitpid(pid_, &status, 0));
      exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (absl::Now() >= deadline) {
      break;
    }
  }
  return exit_code_;
}

absl::StatusOr<CapturedOutput> RunAndCapture(SpawnOptions options, uint64_t max_bytes) {
  ASSIGN_OR_RETURN(Pipe pipe, MakePipe());
  options.stdout_fd = pipe.writer.get();
  ASSIGN_OR_RETURN(Subprocess child, Subprocess::Spawn(options));
  pipe.writer.Reset();
  ASSIGN_OR_RETURN(std::string output, ReadAll(pipe.reader.get(), max_bytes));
  return CapturedOutput{.exit_code = *child.Wait(), .output = std::move(output)};
}

}  // namespace baton
