// A limit on the processor time of the calling thread, which a busy machine does not use up.
#pragma once

#include <ctime>

namespace baton::audit {

class CpuBudget {
 public:
  explicit CpuBudget(double seconds) : end_(Now() + seconds) {}

  // Costs a system call.
  bool IsSpent() const { return Now() > end_; }

 private:
  static double Now() {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
  }

  double end_;
};

}  // namespace baton::audit
