// The coordinator's side of the trainer's calls in proto/worker.proto.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/ledger.pb.h"
#include "rollout/scheduler/scheduler.h"
#include "storage/ledger.h"

namespace baton {

// Tracks which updates the one trainer's weights hold, and gives it the next: a recorded one while it is behind the
// ledger, then the scheduler's. Not thread-safe. Calls from any other epoch than the latest to rewind are refused.
class TrainerDesk {
 public:
  using OnBatch = std::function<void(absl::StatusOr<proto::LeaseBatchReply>)>;

  TrainerDesk(const proto::Run& run, const Ledger& ledger, const Scheduler& scheduler, absl::Time now)
      : run_(run), ledger_(ledger), scheduler_(scheduler), step_start_(now) {}

  // Of the trainer, or 0 if there is none.
  uint64_t epoch() const { return epoch_; }

  void Rewind(uint64_t epoch, int64_t checkpoint_updates, absl::Time now);

  void OnLeaseEnded(uint64_t epoch);

  // Keeps `on_batch` until Advance has a batch for it.
  void Lease(uint64_t epoch, OnBatch on_batch);

  // Returns the update's record if this is its first commit, and nothing if it is a repeat or was redone.
  absl::StatusOr<std::optional<proto::Update>> Commit(const proto::CommitStepRequest& request, absl::Time now);

  // Checks that the trainer's weights hold exactly `updates` batches.
  absl::Status CheckHolds(uint64_t epoch, int64_t updates) const;

  // The plan's rollouts must be committed. `write_weights`: as in LeaseBatchReply.
  absl::Status Advance(bool write_weights, absl::Time now);

  // Whether it has nothing to do until we give it something.
  bool idle() const { return waiting_ != nullptr || dismissed_; }

  // Whether the trainer has been told that training is over.
  bool dismissed() const { return dismissed_; }

 private:
  absl::Status CheckEpoch(uint64_t epoch) const;
  bool CheckpointsAfter(int64_t update, absl::Time now);

  const proto::Run& run_;
  const Ledger& ledger_;
  const Scheduler& scheduler_;
  uint64_t epoch_ = 0;
  int64_t updates_ = 0;
  OnBatch waiting_;
  std::optional<proto::Update> leased_;
  bool redoing_ = false;
  bool checkpoint_ = false;  // After the leased update.
  bool dismissed_ = false;
  absl::Time last_checkpoint_;
  absl::Duration checkpoint_interval_;
  absl::Time step_start_;
  absl::Time leased_at_;
};

}  // namespace baton
