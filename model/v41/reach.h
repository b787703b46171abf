// What the split into an encoder and a decoder saves, and how far back a replay must start.
#pragma once

#include "model/facts.h"
#include "model/v41/config.h"
#include "model/weights.h"

namespace baton::v41 {

// Fills the decoder layer, the replay reaches and the active parameters of `facts`. `weights` holds the backbone alone.
void DescribeReach(const Config& config, const Weights& weights, ModelFacts& facts);

}  // namespace baton::v41
