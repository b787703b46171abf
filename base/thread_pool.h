#pragma once

#include <cstddef>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace baton {

// Starts work in the order given. The caller bounds how much it has waiting. Thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) {
    for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Work(); });
  }

  // Waits for the work in progress, and drops what has not started.
  ~ThreadPool() {
    const absl::MutexLock lock(mutex_);
    stopping_ = true;
  }

  void Schedule(absl::AnyInvocable<void()> work) {
    const absl::MutexLock lock(mutex_);
    waiting_.push_back(std::move(work));
  }

 private:
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return stopping_ || !waiting_.empty(); }

  void Work() {
    while (absl::AnyInvocable<void()> work = Take()) work();
  }

  absl::AnyInvocable<void()> Take() {
    const absl::MutexLock lock(mutex_, absl::Condition(this, &ThreadPool::HasNews));
    if (stopping_) return nullptr;
    absl::AnyInvocable<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    return work;
  }

  absl::Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;  // Last, so that they are joined first.
};

}  // namespace baton
