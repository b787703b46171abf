#include "trainer/token_distributions.h"

#include <ATen/ops/exp.h>
#include <ATen/ops/tensor.h>

#include <limits>

namespace baton {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Smaller probabilities change no sum. Left alone they would give 0 x infinity in the entropy, and subnormal gradients,
// which are slow to multiply.
constexpr float kMinLogprob = -50;

std::vector<float> ToVector(const at::Tensor& tensor) {
  const at::Tensor host = tensor.cpu().contiguous();
  return {host.const_data_ptr<float>(), host.const_data_ptr<float>() + host.numel()};
}

// The drawn token is ranked first: a newer policy, or rounding, may have moved it past the edge of the set.
at::Tensor TopPSet(const at::Tensor& logits, TokenDistributions::Draw draw) {
  const at::Tensor ranks = logits.clone();
  ranks[draw.token].fill_(kInfinity);
  return std::get<1>(ranks.topk(draw.top_p_size, /*dim=*/0, /*largest=*/true, /*sorted=*/false));
}

void KeepOnly(const at::Tensor& logits, const at::Tensor& tokens) {
  const at::Tensor kept = logits.gather(0, tokens);
  logits.fill_(-kInfinity).scatter_(0, tokens, kept);
}

at::Tensor LogSoftmax(const at::Tensor& logits, double temperature) {
  return (temperature == 1 ? logits : logits.div_(temperature)).log_softmax(1);
}

}  // namespace

TokenDistributions::TokenDistributions(const at::Tensor& logits, const at::Tensor& reference_logits,
                                       std::span<const Draw> draws, double temperature)
    : temperature_(temperature), probabilities_(logits.detach()) {
  std::vector<int64_t> tokens;
  for (int64_t i = 0; i < std::ssize(draws); ++i) {
    tokens.push_back(draws[i].token);
    if (draws[i].top_p_size == 0 || draws[i].top_p_size == logits.size(1)) continue;
    const at::Tensor set = TopPSet(probabilities_[i], draws[i]);
    KeepOnly(probabilities_[i], set);
    if (reference_logits.defined()) KeepOnly(reference_logits[i], set);
  }
  tokens_ = at::tensor(tokens).to(logits.device()).unsqueeze(1);
  if (reference_logits.defined()) {
    reference_logprobs_ = ToVector(LogSoftmax(reference_logits, temperature).gather(1, tokens_));
  }
  const at::Tensor all_logprobs = LogSoftmax(probabilities_, temperature);
  logprobs_ = ToVector(all_logprobs.gather(1, tokens_));
  at::exp_out(probabilities_, all_logprobs.clamp_min_(kMinLogprob));
  entropies_ = ToVector(all_logprobs.mul_(probabilities_).sum(1).neg());
}

at::Tensor TokenDistributions::LogitGradient(std::span<const float> slopes) && {
  // d logprob / d logits = (one_hot(token) - probabilities) / temperature
  const at::Tensor scales =
      at::tensor(at::ArrayRef(slopes.data(), slopes.size())).to(tokens_.device()).div(temperature_).unsqueeze(1);
  return probabilities_.mul_(scales.neg()).scatter_add_(1, tokens_, scales);
}

}  // namespace baton
