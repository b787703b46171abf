// Cheap guesses at a sequence's next tokens, for the model itself to check.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "model/token_batch.h"

namespace baton {

class Drafter {
 public:
  // Picks each sequence's next proposal from `logits` [sequences, vocabulary]. `confidence` [sequences] is the logit of
  // the chance that it is accepted if the earlier ones are. An empty result ends the drafting.
  using Chooser = absl::FunctionRef<std::vector<int32_t>(const at::Tensor& logits, const at::Tensor& confidence)>;

  virtual ~Drafter() = default;

  // `batch` has ModelFacts::draft_block consecutive rows for each sequence, from the position of its newest token,
  // which the model has not yet seen. Only that token is read. In this batch, all of a sequence's rows share one
  // window: what the stream holds, and all of those rows. Calls `choose` at most draft_block times.
  virtual void Propose(TokenBatch& batch, Chooser choose) const = 0;
};

}  // namespace baton
