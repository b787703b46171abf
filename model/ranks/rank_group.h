// The life of a worker's ranks: they meet, watch each other, and end together.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "model/ranks/gloo.h"

namespace baton {

struct RankOptions {
  int rank = 0;
  int size = 1;
  std::filesystem::path rendezvous;  // A folder that all ranks share, and no other worker.
  std::string host;                  // The address to listen on. Empty: loopback.
  absl::Duration timeout = absl::Minutes(10);
};

// It lives until the process ends, since a thread cannot be called back from a collective. When any rank calls Exit, is
// killed or is silent for the timeout, the process exits, whatever it is doing: with 0 if the job is over, and else
// with kExitPreempted, so that only the cause counts as a failure. Thread-safe but for ConnectDevice.
class RankGroup {
 public:
  // Waits without limit for the other ranks. It changes the process's environment, so call it before starting threads.
  static absl::StatusOr<RankGroup*> Join(const RankOptions& options);

  // `tensors` is null until ConnectDevice, which every rank calls once.
  const Ranks& ranks() const { return ranks_; }
  absl::Status ConnectDevice(at::Device device);

  // Any rank may pass on a preemption notice. A rank's listener is then called once, from another thread.
  void GiveNotice() { notice_ = true; }
  void OnNotice(std::function<void()> listener);

  // OK ends the job for all ranks. An error is reported as this rank's, unless the loss of another explains it.
  [[noreturn]] void Exit(const absl::Status& status);

 private:
  RankGroup(RankOptions options, GlooListener listener)
      : options_(std::move(options)), listener_(std::move(listener)), ranks_{options_.rank, options_.size} {}

  absl::StatusOr<Collectives*> Connect(const char* name, absl::Duration timeout);
  [[noreturn]] void KeepPulse(Collectives& pulse);
  absl::StatusOr<bool> Beat(Collectives& pulse);
  [[noreturn]] void ExitForLostRank(std::string_view cause) const;

  const RankOptions options_;
  const GlooListener listener_;
  std::filesystem::path generation_;
  std::vector<std::unique_ptr<Collectives>> connections_;
  Ranks ranks_;
  std::atomic<bool> notice_ = false;
  std::atomic<bool> notice_heard_ = false;
  std::atomic<bool> job_over_ = false;
  absl::Mutex mutex_;
  std::function<void()> on_notice_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton
