// Long work on many tasks, whose items take very different times.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "base/clock.h"

namespace baton {

// 0 stands for one for each core.
inline int JobsOrDefault(int jobs) {
  return jobs > 0 ? jobs : std::max(2, static_cast<int>(std::thread::hardware_concurrency()));
}

// Starts the items in order. After the first error, which it returns, no more are started.
inline absl::Status ForEachInParallel(size_t count, int jobs, absl::FunctionRef<absl::Status(size_t index)> work) {
  std::atomic<size_t> next = 0;
  std::vector<absl::Status> failures(std::min<size_t>(JobsOrDefault(jobs), count));
  std::vector<std::jthread> threads;
  threads.reserve(failures.size());
  for (absl::Status& failure : failures) {
    threads.emplace_back([&] {
      for (size_t index = 0; failure.ok() && (index = next++) < count;) failure = work(index);
      if (!failure.ok()) next = count;
    });
  }
  threads.clear();
  const auto failed = std::ranges::find_if_not(failures, &absl::Status::ok);
  return failed == failures.end() ? absl::OkStatus() : *failed;
}

// Keeps reports of progress a few seconds apart. Thread-safe.
class ProgressPace {
 public:
  bool IsDue() {
    const absl::MutexLock lock(mutex_);
    if (MonotonicNow() - last_ < absl::Seconds(5)) return false;
    last_ = MonotonicNow();
    return true;
  }

 private:
  absl::Mutex mutex_;
  absl::Time last_ ABSL_GUARDED_BY(mutex_) = MonotonicNow();
};

}  // namespace baton
