// What each family of models implements.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "absl/status/status.h"
#include "model/drafter.h"
#include "model/experts.h"
#include "model/routing.h"
#include "model/text/tokenizer.h"
#include "model/token_batch.h"
#include "model/weights.h"

namespace baton {

// An architecture is made from a configuration alone. It declares its parameters in a Weights, which outlives it, and
// its streams in a ModelFacts; someone else fills the parameters.
class Architecture {
 public:
  virtual ~Architecture() = default;

  // The hidden states after the final norm, for the rows of `batch.Decoder()`.
  virtual at::Tensor Forward(TokenBatch& batch, Routing& routing) const = 0;

  virtual const Linear& head() const = 0;

  virtual const Drafter* drafter() const { return nullptr; }

  // Whether a checkpoint may hold this tensor although no parameter has its name.
  virtual bool Ignores(std::string_view tensor) const = 0;

  // If it needs the tokenizer, UseTokenizer must succeed before the first forward pass.
  virtual bool NeedsTokenizer() const { return false; }
  virtual absl::Status UseTokenizer(const Tokenizer& /*tokenizer*/) { return absl::OkStatus(); }
};

}  // namespace baton
