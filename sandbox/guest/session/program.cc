#include "sandbox/guest/session/program.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "sandbox/guest/children.h"

namespace baton::guest::session {
namespace {

bool OpenPipe(UniqueFd& reader, UniqueFd& writer) {
  int ends[2] = {-1, -1};
  if (::pipe2(ends, O_CLOEXEC) != 0) return false;
  reader.Reset(ends[0]);
  writer.Reset(ends[1]);
  return true;
}

std::vector<std::string> WithVariables(std::vector<std::string> environment, const std::vector<std::string>& added) {
  for (const std::string& variable : added) {
    const std::string name = variable.substr(0, variable.find('=') + 1);
    std::erase_if(environment, [&](const std::string& other) { return other.starts_with(name); });
  }
  environment.insert(environment.end(), added.begin(), added.end());
  return environment;
}

}  // namespace

Program::~Program() {
  if (pid_ <= 0 || ended_) return;
  Signal(SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

bool Program::OpenTerminal() {
  constexpr unsigned long kOpenPeer = _IO('T', 0x41);  // TIOCGPTPEER, which the pinned headers may lack.
  constexpr int kFlags = O_RDWR | O_NOCTTY | O_CLOEXEC;
  input_.Reset(::open("/dev/ptmx", kFlags));
  if (!input_.valid() || ::unlockpt(input_.get()) != 0) return false;
  terminal_.Reset(::ioctl(input_.get(), kOpenPeer, kFlags));
  if (terminal_.valid()) outputs_[0].Reset(::fcntl(input_.get(), F_DUPFD_CLOEXEC, 0));
  return has_terminal_ = outputs_[0].valid();
}

std::optional<Failure> Program::Start(const StartProcess& request, int input) {
  using enum Failure::Step;
  if (request.folder.empty()) {
    EnterWorkspace();
  } else if (::chdir(request.folder.c_str()) != 0) {
    return Failure{kFolder, errno};
  }
  Launch launch{.argv = request.argv,
                .environment = WithVariables(surroundings_.environment, request.environment),
                .takes_terminal = request.has_terminal};
  std::array<UniqueFd, 3> theirs;
  if (request.has_terminal) {
    if (!OpenTerminal() || !Resize(request.columns, request.rows)) return Failure{kTerminal, errno};
  } else if (!OpenPipe(outputs_[0], theirs[1]) || !OpenPipe(outputs_[1], theirs[2]) ||
             (request.keep_input_open && !OpenPipe(theirs[0], input_))) {
    return Failure{kSession, errno};
  }
  for (int standard = 0; standard <= STDERR_FILENO; ++standard) {
    const int fd = has_terminal_ ? terminal_.get() : standard == 0 && input >= 0 ? input : theirs[standard].get();
    if (fd >= 0) launch.fds.emplace_back(fd, standard);
  }
  for (const int ours : {input_.get(), outputs_[0].get(), outputs_[1].get()}) ::fcntl(ours, F_SETFL, O_NONBLOCK);

  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  signals_.Reset(::signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC));
  const UniqueFd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  UniqueFd failure;
  UniqueFd report_failure;
  if (!signals_.valid() || !null.valid() || !OpenPipe(failure, report_failure)) return Failure{kSession, errno};
  pid_ = ::fork();
  if (pid_ < 0) return Failure{kSession, errno};
  if (pid_ == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);  // The node takes the session's death for the program's.
    BecomeProgram(launch, null.get());
    std::ignore = ::write(report_failure.get(), &errno, sizeof errno);
    ::_exit(EXIT_FAILURE);
  }
  report_failure.Reset();
  if (int error = 0; ::read(failure.get(), &error, sizeof error) > 0) return Failure{kProgram, error};
  return std::nullopt;
}

void Program::StartClock(int64_t timeout_millis) {
  started_ = surroundings_.clock.Now();
  if (timeout_millis > 0) deadline_ = started_ + std::chrono::milliseconds(timeout_millis);
}

bool Program::Signal(int signal) const { return ::kill(-pid_, signal) == 0 || ::kill(pid_, signal) == 0; }

bool Program::Resize(int64_t columns, int64_t rows) const {
  const winsize size{.ws_row = static_cast<unsigned short>(rows), .ws_col = static_cast<unsigned short>(columns)};
  return ::ioctl(outputs_[0].get(), TIOCSWINSZ, &size) == 0;
}

// Whether there was any.
bool Program::ReadOutput(size_t index, const Sink& sink) {
  using enum Printed::Stream;
  char bytes[kPieceBytes];
  const ssize_t count = ::read(outputs_[index].get(), bytes, sizeof bytes);
  if (count == 0 || (count < 0 && errno != EAGAIN)) outputs_[index].Reset();
  if (count > 0) sink({has_terminal_ ? kTerminal : index == 0 ? kOutput : kErrors, std::string(bytes, count)});
  return count > 0;
}

void Program::NoteEnd(const Sink& sink) {
  signalfd_siginfo signal{};
  std::ignore = ::read(signals_.get(), &signal, sizeof signal);
  int status = 0;
  if (ended_ || ::waitpid(pid_, &status, WNOHANG) != pid_) return;
  const int killer = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  ended_ = {.exit_code = killer != 0 ? 128 + killer : WEXITSTATUS(status),
            .signal = killer,
            .timed_out = timed_out_ && killer == SIGKILL,
            .nanos = (surroundings_.clock.Now() - started_).count()};
  deadline_ = Instant::max();
  // A daemon may go on writing for ever, so this takes no more than a pipe can hold.
  constexpr size_t kLargestPipe = 1 << 20;
  for (size_t index = 0; index < outputs_.size(); ++index) {
    size_t total = 0;
    const Sink counting = [&](Printed printed) {
      total += printed.bytes.size();
      sink(std::move(printed));
    };
    while (total < kLargestPipe && ReadOutput(index, counting)) {
    }
  }
  input_.Reset();
  terminal_.Reset();
  if (has_terminal_) outputs_[0].Reset();
}

int Program::MillisLeft() const {
  using namespace std::chrono_literals;
  if (deadline_ == Instant::max()) return -1;
  const Instant left = std::clamp<Instant>(deadline_ - surroundings_.clock.Now(), 0ns, 24h);
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

void Program::Wait(std::vector<pollfd>& others, bool wants_output, const Sink& sink, int most_millis) {
  std::vector<pollfd> all;
  all.reserve(3 + others.size());
  for (const UniqueFd& output : outputs_) all.push_back({.fd = wants_output ? output.get() : -1, .events = POLLIN});
  all.push_back({.fd = signals_.get(), .events = POLLIN});
  all.insert(all.end(), others.begin(), others.end());
  ::poll(all.data(), all.size(), most_millis >= 0 ? most_millis : MillisLeft());
  std::copy(all.begin() + 3, all.end(), others.begin());
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (all[index].revents != 0) ReadOutput(index, sink);
  }
  if (all[2].revents != 0) NoteEnd(sink);
  if (MillisLeft() != 0) return;
  Signal(SIGKILL);
  timed_out_ = true;
  deadline_ = Instant::max();
}

}  // namespace baton::guest::session
