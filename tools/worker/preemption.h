// What a worker does between a preemption notice and its exit.
#pragma once

#include <atomic>
#include <functional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace baton {

// It works on threads of its own, since the device's may be in the middle of anything. Its destructor waits for them.
// Thread-safe.
class Preemption {
 public:
  using LastTask = std::function<void(absl::Time deadline)>;  // By MonotonicNow.

  // After a notice, `leave` is called once: when the last task has ended or its time is up, or at once without one.
  explicit Preemption(std::function<void()> leave) : leave_(std::move(leave)) {}

  // No effect after a notice, or unless `grace` is above zero.
  void SetLastTask(absl::Duration grace, LastTask task);

  // Returns at once. Later notices are the same notice.
  void Notice();

  bool noticed() const { return noticed_; }

  // Blocks until `leave` has returned.
  void AwaitLeaving() const { left_.WaitForNotification(); }

 private:
  void Leave(absl::Duration grace, const LastTask& task);

  const std::function<void()> leave_;
  std::atomic<bool> noticed_ = false;
  absl::Notification left_;
  absl::Mutex mutex_;
  absl::Duration grace_ ABSL_GUARDED_BY(mutex_);
  LastTask last_task_ ABSL_GUARDED_BY(mutex_);
  std::jthread thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton
