// Training steps on one model, and the state that they carry from one to the next.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model.h"
#include "proto/worker.pb.h"
#include "trainer/adamw.h"
#include "trainer/objective.h"

namespace baton {

// Given the same state, batch, kind of CPU and number of threads, a step gives the same weights bit for bit. With
// TrainerSpec.deterministic the number of threads does not matter.
//
// With a divided model, each rank has a trainer of the parameters that it holds, and all make the same calls together.
// Steps use Ranks::tensors and Ranks::host. Saving and loading use Ranks::files, and rank 0 gets any rank's error.
class Trainer {
 public:
  // What a step still has to do once its gradients are computed.
  struct PreparedStep {
    Metrics metrics;
    double learning_rate = 0;
    bool resets_optimizer = false;
    std::unique_ptr<Model> new_reference;
    std::vector<int64_t> expert_loads;  // Empty unless the routers are balanced.
  };

  // Makes `model`, which must outlive the trainer, trainable as `spec.trainer()` says. BadInput for unusable LoRA
  // or steering settings, or if the optimiser does not fit in memory.
  static absl::StatusOr<Trainer> Create(Model& model, const proto::WorkerSpec& spec);

  // One update of the weights. After an error they are as they were.
  absl::StatusOr<Metrics> Step(const proto::Batch& batch);

  // The two halves of Step. The long first one changes nothing that is saved, so another thread may save meanwhile.
  absl::StatusOr<PreparedStep> Prepare(const proto::Batch& batch);
  absl::StatusOr<Metrics> Apply(PreparedStep step);

  // Writes what a sampler needs into an empty folder, and syncs it.
  absl::Status SaveWeights(const std::filesystem::path& folder) const;

  // The same, with all that later steps depend on.
  absl::Status SaveCheckpoint(const std::filesystem::path& folder) const;

  // DataLoss if the checkpoint is damaged; nothing has changed, so another may be tried. BadInput if it is newer or of
  // another model; do not use the trainer after that.
  absl::Status LoadCheckpoint(const std::filesystem::path& folder);

 private:
  Trainer(Model& model, const proto::WorkerSpec& spec);

  Collectives* file_ranks() const { return model_.ranks() != nullptr ? model_.ranks()->files : nullptr; }
  bool is_first_rank() const { return model_.ranks() == nullptr || model_.ranks()->rank == 0; }

  // This rank's part of a checkpoint, beside the weights. `checksum` is theirs.
  absl::Status SaveState(const std::filesystem::path& folder, uint64_t checksum) const;
  absl::Status LoadState(const std::filesystem::path& folder, uint64_t checksum);

  // The tensors of the reference that this rank holds, and that are not the model's own.
  std::vector<NamedTensor> ReferenceTensors() const;

  Model& model_;
  proto::TrainerSpec spec_;
  std::string base_name_;
  AdamW optimizer_;
  std::unique_ptr<Model> reference_;  // Null without a KL term, and before the first policy batch.
};

}  // namespace baton
