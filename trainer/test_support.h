// Tiny models and random batches for the trainer's tests.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "model/model.h"
#include "proto/worker.pb.h"

namespace baton {

// A two-layer Qwen3-MoE or a three-layer V4.1 with seeded weights, and settings to train it with.
class TinyJob {
 public:
  enum class Family { kQwen, kV41 };

  explicit TinyJob(Family family = Family::kQwen, int vocab_size = 40);

  std::unique_ptr<Model> LoadModel() const;

  // Two supervised updates, then four policy updates.
  std::vector<proto::Batch> TwoPhases() const;

  // Of the checkpoint folder.
  fs::path Folder(const std::string& name) const { return fs::path(spec_.trainer().checkpoint_folder()) / name; }
  std::set<std::string> Folders() const;

  const fs::path& scratch() const { return scratch_.path(); }
  proto::WorkerSpec& spec() { return spec_; }
  proto::TrainerSpec& settings() { return *spec_.mutable_trainer(); }

 private:
  ScratchFolder scratch_;
  proto::WorkerSpec spec_;
};

// A policy batch of groups with common prompts. It has repeated sequences, tool output, zero advantages, a sequence
// without a loss, arbitrary routing with skipped layers, and log-probabilities far enough from any model's to be
// clipped on both sides.
proto::Batch RandomBatch(const ModelFacts& facts, uint64_t seed);

}  // namespace baton
