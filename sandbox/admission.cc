#include "sandbox/admission.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/machine_memory.h"

namespace baton::sandbox {

void Admission::Enter() {
  const absl::MutexLock lock(mutex_);
  absl::CondVar wake;
  queue_.push_back(&wake);
  while (queue_.front() != &wake) wake.Wait(&mutex_);
  // No event tells of a machine falling idle, so the head of the queue looks from time to time.
  constexpr absl::Duration kLookInterval = absl::Milliseconds(2);
  for (const absl::Time give_up = absl::Now() + longest_stall_; running_ >= slots_ && absl::Now() < give_up;) {
    if (!machine_is_busy_()) break;
    wake.WaitWithTimeout(&mutex_, kLookInterval);
  }
  ++running_;
  queue_.pop_front();
  if (!queue_.empty()) queue_.front()->Signal();
}

void Admission::Leave() {
  const absl::MutexLock lock(mutex_);
  --running_;
  if (!queue_.empty()) queue_.front()->Signal();
}

int UsableCores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

int RunnableThreads() {
  std::istringstream fields(ReadFile("/proc/loadavg").value_or(""));  // "0.20 0.18 0.12 RUNNABLE/ALL LAST_PID"
  std::string average;
  int runnable = 0;
  fields >> average >> average >> average >> runnable;
  return runnable;
}

int64_t DefaultMemoryReserve() {
  return std::clamp(int64_t{::sysconf(_SC_PHYS_PAGES)} * ::sysconf(_SC_PAGESIZE) / 20, int64_t{256} << 20,
                    int64_t{16} << 30);
}

absl::Status CheckMemoryPressure(int64_t reserve_bytes) {
  const int64_t available = MachineMemory("MemAvailable").value_or(reserve_bytes);
  if (available >= reserve_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the node has ", available >> 20,
                                                   " MiB of memory available, and keeps ", reserve_bytes >> 20,
                                                   " MiB for the sandboxes that it has"));
}

}  // namespace baton::sandbox
