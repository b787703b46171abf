#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

namespace baton {

// The distributions that some tokens were drawn from, rebuilt from logits, with the gradient of their
// log-probabilities. It works outside autograd and in place, with no temporary of the logits' size.
class TokenDistributions {
 public:
  struct Draw {
    int32_t token = 0;
    // The distribution is renormalised over this many tokens: `token` and the most probable others. 0: over all.
    int32_t top_p_size = 0;
  };

  // `logits` is [draws, vocabulary] and is overwritten. So is `reference_logits`, which may be undefined.
  TokenDistributions(const at::Tensor& logits, const at::Tensor& reference_logits, std::span<const Draw> draws,
                     double temperature);

  const std::vector<float>& logprobs() const { return logprobs_; }
  const std::vector<float>& entropies() const { return entropies_; }
  // Over the same tokens as logprobs(), as a KL estimate needs. Empty without reference logits.
  const std::vector<float>& reference_logprobs() const { return reference_logprobs_; }

  // The gradient of sum(slopes x logprobs) with respect to the logits, in their memory.
  at::Tensor LogitGradient(std::span<const float> slopes) &&;

 private:
  void Normalize(int64_t first, int64_t count, const at::Tensor& reference_logits);

  double temperature_;
  at::Tensor tokens_;         // [draws, 1]
  at::Tensor probabilities_;  // [draws, vocabulary]
  std::vector<float> logprobs_;
  std::vector<float> entropies_;
  std::vector<float> reference_logprobs_;
};

}  // namespace baton
