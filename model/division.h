// Dividing a model's parameters among the ranks of a worker.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "model/ranks/collectives.h"
#include "model/weights.h"

namespace baton {

// Each parameter is held whole by one rank, so that a rank's share of a checkpoint is an ordinary shard of it.
struct Division {
  enum class Kind {
    kServing,         // Rank 0 runs the model, and holds all but the other ranks' experts.
    kSharded,         // Every rank runs it on tokens of its own, and borrows each layer from those that hold it.
    kExpertParallel,  // The same, but experts are never lent: their tokens come to them.
  };

  const Ranks* ranks = nullptr;  // Null: this process has the whole model. They must outlive it.
  Kind kind = Kind::kServing;
};

// Sets the Placement of every parameter, alike on all ranks. Each rank gets a run of each layer's experts.
void Divide(const Division& division, Weights& weights);

// A tensor with no memory, for a parameter that another rank holds. Reading it throws or crashes.
at::Tensor HollowTensor(at::IntArrayRef shape, const at::TensorOptions& options);

// Makes a hollow tensor, and every view and saved copy of it, read `memory`, which the caller keeps alive. Undefined
// `memory` makes it hollow again.
void SetMemory(const at::Tensor& hollow, const at::Tensor& memory);

// "STEM-00001-of-00004.safetensors" for rank 0 of 4, as Hugging Face names shards.
std::string ShardName(std::string_view stem, int rank, int size);

}  // namespace baton
