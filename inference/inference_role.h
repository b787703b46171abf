// The inference side of the worker protocol (proto/worker.proto), apart from threads and transport.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "inference/engine.h"
#include "proto/worker.pb.h"

namespace baton {

// Overwrites the model's weights with those in a published folder. It checks a `checksum_of_files` itself, and then
// returns InvalidArgument only for files that are as the trainer meant them.
using WeightLoader = std::function<absl::Status(const proto::WeightVersion& weights)>;

// Samples only while the model holds the very weights that it was last told to load. Not thread-safe.
class InferenceRole {
 public:
  // `engine` serves `model`. Without a `loader`, the weights come from a trainer that shares the model. A divided
  // model needs `checksum_of_ranks`, which has all ranks call Model::Checksum.
  InferenceRole(const Model& model, std::unique_ptr<Engine> engine, WeightLoader loader,
                std::function<uint64_t()> checksum_of_ranks = {})
      : model_(model),
        engine_(std::move(engine)),
        loader_(std::move(loader)),
        checksum_of_ranks_(std::move(checksum_of_ranks)) {}

  // Only takes note: the work is done by Step. Of several loads in a row, only the last is carried out.
  void Apply(const proto::InferenceCommand& command);

  // A trainer that shares the model calls these around each change of the weights. The first frees the KV cache.
  // Sampling goes on once the coordinator has commanded the load of `published`.
  void WeightsWillChange();
  void WeightsChanged(const proto::WeightVersion& published) { published_ = published; }

  // Loads weights, or runs one iteration of the engine. The report may be empty. If weights cannot be read or do not
  // match their checksum, it says so, and requests wait for a later load. After an error the role is of no more use.
  absl::StatusOr<proto::InferenceReport> Step();

  // True when Step has nothing to do until the next command.
  bool idle() const { return !to_load_ && (!serving_ || engine_->idle()); }

 private:
  absl::StatusOr<proto::WeightVersion> Load(proto::WeightVersion wanted);
  uint64_t ModelChecksum() const;

  const Model& model_;
  std::unique_ptr<Engine> engine_;
  WeightLoader loader_;
  std::function<uint64_t()> checksum_of_ranks_;
  std::optional<proto::WeightVersion> published_;  // What a trainer has left in the shared model.
  std::optional<proto::WeightVersion> to_load_;
  bool serving_ = false;
};

}  // namespace baton
