#pragma once

#include <poll.h>
#include <sys/types.h>
#include <unistd.h>

#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace baton {

// Any process, child or not, by a descriptor that a reused pid cannot fool. One that could not be opened has ended.
class ProcessHandle {
 public:
  explicit ProcessHandle(pid_t pid) : pidfd_(static_cast<int>(::syscall(kPidfdOpen, pid, 0))) {}

  // False, with errno set, if it was not sent.
  bool Signal(int signal) const { return ::syscall(kPidfdSendSignal, pidfd_.get(), signal, nullptr, 0) == 0; }

  // A signal to us may cut the wait short.
  bool HasEnded(absl::Duration wait = absl::ZeroDuration()) const {
    pollfd ended{.fd = pidfd_.get(), .events = POLLIN};
    return !pidfd_.valid() || ::poll(&ended, 1, absl::ToInt64Milliseconds(absl::Ceil(wait, absl::Milliseconds(1)))) > 0;
  }

  bool valid() const { return pidfd_.valid(); }

 private:
  // The pinned kernel headers predate these calls.
  static constexpr long kPidfdSendSignal = 424;
  static constexpr long kPidfdOpen = 434;

  UniqueFd pidfd_;
};

}  // namespace baton
