// Asking a model's draft stages for proposals.
//
// A proposal is accepted only if it is the very token that the model then samples, so drafts change no token and no
// log-probability. To make that likely, a proposal is drawn with the same rule and random number as that token will be.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "inference/sampler.h"
#include "inference/scheduler.h"

namespace baton {

class KvCache;
class Model;

struct DraftRequest {
  Segment pending;  // The one token that was just sampled.
  SamplingRule rule;
  uint64_t seed;
  int most;  // At least 1.
};

// The proposals for each request. They stop where the draft's own confidence says that checking them would not pay.
std::vector<std::vector<int32_t>> DraftProposals(const Model& model, KvCache& cache,
                                                 std::span<const DraftRequest> requests);

}  // namespace baton
