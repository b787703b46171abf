#include "tools/launcher/signal_queue.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <tuple>

namespace baton {
namespace {

int queue[2] = {-1, -1};

void Enqueue(int number, siginfo_t* info, void*) {
  const int saved_errno = errno;
  const ReceivedSignal signal{.number = number, .value = info->si_value.sival_int};
  std::ignore = ::write(queue[1], &signal, sizeof signal);
  errno = saved_errno;
}

}  // namespace

void QueueSignals() {
  if (queue[0] >= 0 || ::pipe2(queue, O_CLOEXEC | O_NONBLOCK) != 0) return;
  struct sigaction action{};
  action.sa_sigaction = Enqueue;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : {SIGTERM, SIGINT, SIGCHLD, kPreemptWorkersSignal, StuckWorkerSignal()}) {
    ::sigaction(number, &action, nullptr);
  }
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) ::sigaction(SIGHUP, &action, nullptr);  // Under nohup it is ignored.
  std::signal(SIGPIPE, SIG_IGN);  // A closed progress pipe must not end the job.
}

std::optional<ReceivedSignal> NextSignal(absl::Duration wait) {
  pollfd readable{.fd = queue[0], .events = POLLIN};
  ::poll(&readable, 1, absl::ToInt64Milliseconds(wait));
  ReceivedSignal signal;
  if (::read(queue[0], &signal, sizeof signal) == sizeof signal) return signal;
  return std::nullopt;
}

}  // namespace baton
