#include "tools/worker/preemption.h"

#include "base/clock.h"

namespace baton {

void Preemption::SetLastTask(absl::Duration grace, LastTask task) {
  const absl::MutexLock lock(mutex_);
  grace_ = grace;
  last_task_ = std::move(task);
}

void Preemption::Notice() {
  const absl::MutexLock lock(mutex_);
  if (!noticed_.exchange(true)) thread_ = std::jthread(&Preemption::Leave, this, grace_, last_task_);
}

void Preemption::Leave(absl::Duration grace, const LastTask& task) {
  absl::Notification done;
  std::jthread runner;
  if (grace > absl::ZeroDuration()) {
    runner = std::jthread([&, deadline = MonotonicNow() + grace] {
      task(deadline);
      done.Notify();
    });
    done.WaitForNotificationWithTimeout(grace);
  }
  leave_();
  left_.Notify();
}

}  // namespace baton
