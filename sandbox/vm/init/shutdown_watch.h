#pragma once

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <utility>

#include "base/unique_fd.h"

namespace baton::vm {

// Tells that the kernel has begun to halt, reboot or power off, which a machine with shared layers may never finish:
// the kernel waits for a flush of each, and QEMU leaves the queue of virtio-pmem out of a snapshot. Before it comes to
// devices it stops all performance counters, and this is one.
class ShutdownWatch {
 public:
  ShutdownWatch() {
    perf_event_attr clock{.type = PERF_TYPE_SOFTWARE, .size = sizeof clock, .config = PERF_COUNT_SW_CPU_CLOCK};
    counter_.Reset(static_cast<int>(
        ::syscall(SYS_perf_event_open, &clock, /*pid=*/-1, /*cpu=*/0, /*group=*/-1, PERF_FLAG_FD_CLOEXEC)));
  }

  // Calls must be more than a tick of the kernel apart.
  bool HasBegun() {
    uint64_t nanos = 0;
    return ::read(counter_.get(), &nanos, sizeof nanos) == sizeof nanos && std::exchange(last_nanos_, nanos) == nanos;
  }

 private:
  UniqueFd counter_;
  uint64_t last_nanos_ = 0;
};

}  // namespace baton::vm
