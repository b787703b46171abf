// Backs a running job up on a thread of its own, so that the job never waits for the store.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "proto/job.pb.h"
#include "rollout/record/run_folder.h"

namespace baton::backup {

// It warns on standard error when rounds begin to fail, and says when they succeed again.
class Keeper {
 public:
  // The caller has the ledger open to write.
  Keeper(const RunFolder& folder, const proto::Job::Backup& settings);

  // Must be called once. Waits for a last round, unless `give_up` is set or the store hangs. It then returns false, and
  // the thread is still at work, so the process must end without running destructors.
  [[nodiscard]] bool Finish(const std::atomic<bool>& give_up);

 private:
  void Run(const RunFolder& folder, const proto::Job::Backup& settings);

  absl::Notification finishing_;
  absl::Notification finished_;
  std::atomic<uint64_t> signs_of_life_ = 0;
  std::jthread thread_;  // Last, so that it starts last and ends first.
};

}  // namespace baton::backup
