// Hands work to the one thread that owns the device.
#pragma once

#include <functional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace baton {

// Thread-safe.
class DeviceQueue {
 public:
  using Task = std::function<absl::Status()>;

  void Post(Task task);

  // Posts `task` and waits for its status. Cancelled if the queue is closed first.
  absl::Status Call(const Task& task);

  // For the device's thread: all that has been posted, in order. With `wait`, at least one task.
  std::vector<Task> Take(bool wait);

  // For the device's thread, once it will run no more tasks.
  void Close();

 private:
  absl::Mutex mutex_;
  std::vector<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace baton
