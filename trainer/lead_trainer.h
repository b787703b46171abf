// Keeps the trainers of all ranks in step: rank 0 announces each call, and the others make it too.
#pragma once

#include <cstdint>
#include <filesystem>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "trainer/trainer.h"

namespace baton {

// The Trainer of rank 0, or of a worker with no other ranks. Its methods are those of Trainer and Model.
class LeadTrainer {
 public:
  LeadTrainer(const Model& model, Trainer trainer) : model_(model), trainer_(std::move(trainer)) {}

  absl::StatusOr<Trainer::PreparedStep> Prepare(const proto::Batch& batch);
  absl::StatusOr<Metrics> Apply(Trainer::PreparedStep step);

  // Any threads may call these, also during Prepare. With several ranks they take turns.
  uint64_t Checksum();
  absl::Status SaveWeights(const std::filesystem::path& folder);
  absl::Status SaveCheckpoint(const std::filesystem::path& folder);
  absl::Status LoadCheckpoint(const std::filesystem::path& folder);

 private:
  absl::Mutex* files_mutex() { return model_.ranks() != nullptr ? &files_mutex_ : nullptr; }

  const Model& model_;
  Trainer trainer_;
  absl::Mutex files_mutex_;  // For Ranks::files.
};

// What the other ranks do, until a step fails or a rank is lost. See RepeatUntilFailure for what may follow.
absl::Status FollowLeadTrainer(Model& model, const proto::WorkerSpec& spec);

}  // namespace baton
