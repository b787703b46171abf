#pragma once

#include <algorithm>
#include <csignal>

#include "absl/time/time.h"

namespace baton::sandbox {

// Holds back the signals that would end the process, so that it can remove its sandboxes first. Construct it before
// the process has threads.
class StopSignals {
 public:
  StopSignals() {
    sigemptyset(&signals_);
    for (const int signal : {SIGHUP, SIGINT, SIGPIPE, SIGTERM}) {
      struct sigaction inherited{};
      ::sigaction(signal, nullptr, &inherited);
      if (inherited.sa_handler != SIG_IGN) sigaddset(&signals_, signal);
    }
    ::sigprocmask(SIG_BLOCK, &signals_, nullptr);
  }

  // The first signal that has come, waiting up to `timeout` for one; or 0.
  int Await(absl::Duration timeout = absl::ZeroDuration()) {
    const timespec limit = absl::ToTimespec(timeout);
    if (received_ == 0) received_ = std::max(0, ::sigtimedwait(&signals_, nullptr, &limit));
    return received_;
  }

 private:
  sigset_t signals_{};
  int received_ = 0;
};

}  // namespace baton::sandbox
