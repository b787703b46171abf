// Checking a batch, and cutting it into forward passes. Free of tensors.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "model/facts.h"
#include "proto/worker.pb.h"

namespace baton {

// A sequence that has a loss. It points into its batch.
struct Example {
  const proto::TrainingSequence* sequence = nullptr;
  std::span<const int32_t> inputs;   // The tokens before the last one that has a loss. Not empty.
  std::span<const int32_t> routing;  // The experts to replay for `inputs`, or empty.
  double scale = 0;                  // The batch's loss sums scale x loss weight x token loss.
  // With images, `inputs` lies in this copy of the tokens, in which their spans are marked.
  std::shared_ptr<const std::vector<int32_t>> marked;
};

// The sequences of `batch` that have a loss. Internal, naming the sequence, if one breaks the protocol or does not fit
// the model.
absl::StatusOr<std::vector<Example>> CollectExamples(const proto::Batch& batch, const proto::TrainerSpec& spec,
                                                     const ModelFacts& facts);

// Groups examples so that each group has at most `max_tokens` inputs, a common prefix counting once, and so that little
// is computed twice. A longer example is alone in its group.
std::vector<std::vector<Example>> PackMicroBatches(std::vector<Example> examples, int64_t max_tokens);

// The micro-batches of one of `ranks` ranks, which get about equal work and seldom part a common prefix. All get the
// same number, since they go through the layers together, so the last ones may be empty.
std::vector<std::vector<Example>> MicroBatchesOfRank(std::vector<Example> examples, int64_t max_tokens, int rank,
                                                     int ranks);

}  // namespace baton
