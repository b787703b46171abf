// Queues work while the machine is saturated, so that a command's timeout measures the command and not the crowd, and
// refuses sandboxes for which it has no memory.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton::sandbox {

// First come, first served. `slots` callers run at once. More may while the machine is not busy, since commands that
// sleep use no processor; and one more may after each `longest_stall` without progress, so none waits for ever.
// Thread-safe.
class Admission {
 public:
  Admission(int slots, absl::Duration longest_stall, std::function<bool()> machine_is_busy)
      : slots_(slots), longest_stall_(longest_stall), machine_is_busy_(std::move(machine_is_busy)) {}

  // Construction blocks until it is the caller's turn.
  class Turn {
   public:
    explicit Turn(Admission& admission) : admission_(admission) { admission_.Enter(); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { admission_.Leave(); }

   private:
    Admission& admission_;
  };

 private:
  void Enter();
  void Leave();

  const int slots_;
  const absl::Duration longest_stall_;
  const std::function<bool()> machine_is_busy_;
  absl::Mutex mutex_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<absl::CondVar*> queue_ ABSL_GUARDED_BY(mutex_);
};

// The processors that this process may use.
int UsableCores();

// How many threads of the machine are running or ready to.
int RunnableThreads();

// What a node leaves free for the sandboxes that it has: a twentieth of the machine's memory, from 256 MiB to 16 GiB.
int64_t DefaultMemoryReserve();

// ResourceExhausted if less memory is available than `reserve_bytes`.
absl::Status CheckMemoryPressure(int64_t reserve_bytes);

}  // namespace baton::sandbox
