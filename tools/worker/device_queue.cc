#include "tools/worker/device_queue.h"

#include <optional>
#include <utility>

namespace baton {

void DeviceQueue::Post(Task task) {
  const absl::MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
}

absl::Status DeviceQueue::Call(const Task& task) {
  std::optional<absl::Status> result;
  Post([&] {
    absl::Status status = task();
    const absl::MutexLock lock(mutex_);
    result = status;
    return status;
  });
  const auto ended = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return result || closed_; };
  const absl::MutexLock lock(mutex_, absl::Condition(&ended));
  return result.value_or(absl::CancelledError("the worker is ending"));
}

std::vector<DeviceQueue::Task> DeviceQueue::Take(bool wait) {
  const auto ready = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !wait || !tasks_.empty(); };
  const absl::MutexLock lock(mutex_, absl::Condition(&ready));
  return std::exchange(tasks_, {});
}

void DeviceQueue::Close() {
  const absl::MutexLock lock(mutex_);
  closed_ = true;
}

}  // namespace baton
