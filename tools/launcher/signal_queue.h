// The signals that steer a local launcher.
#pragma once

#include <csignal>
#include <optional>

#include "absl/time/time.h"

namespace baton {

// Takes the workers away, and leaves the job waiting.
inline constexpr int kPreemptWorkersSignal = SIGUSR2;

// From the coordinator, through sigqueue, with the pid of a worker that has lost its lease. It is a real-time signal,
// so that two of them are never merged.
inline int StuckWorkerSignal() { return SIGRTMIN; }

struct ReceivedSignal {
  int number = 0;
  int value = 0;
};

// From now on the two above, SIGTERM, SIGINT, SIGCHLD and, unless it is ignored, SIGHUP wait for NextSignal.
void QueueSignals();

std::optional<ReceivedSignal> NextSignal(absl::Duration wait);

}  // namespace baton
