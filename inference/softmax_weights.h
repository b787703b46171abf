// The sampler's two passes over a whole vocabulary, vectorised for the processor that they run on.
#pragma once

#include <optional>
#include <span>

namespace baton {

// `logits` is not empty.
std::optional<float> LargestIfAllFinite(std::span<const float> logits);

// Writes weights[i] = exp((logits[i] - largest) * scale), or 0 where that is below exp(-80), and returns their sum.
float SoftmaxWeights(std::span<const float> logits, float largest, float scale, float* weights);

}  // namespace baton
