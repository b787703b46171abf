#include "trainer/token_distributions.h"

#include <ATen/ops/exp.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <limits>

namespace baton {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
// Smaller probabilities change no sum. Left alone they would give 0 x infinity in the entropy, and subnormal gradients,
// which are slow to multiply.
constexpr float kMinLogprob = -50;
// Few enough to stay in cache through several passes.
constexpr int64_t kRowsAtOnce = 16;

void Append(const at::Tensor& tensor, std::vector<float>& list) {
  const at::Tensor host = tensor.cpu().contiguous();
  list.insert(list.end(), host.const_data_ptr<float>(), host.const_data_ptr<float>() + host.numel());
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
  for (int64_t first = 0; first < std::ssize(draws); first += kRowsAtOnce) {
    Normalize(first, std::min(kRowsAtOnce, std::ssize(draws) - first), reference_logits);
  }
}

// Turns these rows from logits into probabilities, and notes what is asked of them.
void TokenDistributions::Normalize(int64_t first, int64_t count, const at::Tensor& reference_logits) {
  const at::Tensor tokens = tokens_.narrow(0, first, count);
  if (reference_logits.defined()) {
    Append(LogSoftmax(reference_logits.narrow(0, first, count), temperature_).gather(1, tokens), reference_logprobs_);
  }
  at::Tensor rows = probabilities_.narrow(0, first, count);
  const at::Tensor all_logprobs = LogSoftmax(rows, temperature_);
  Append(all_logprobs.gather(1, tokens), logprobs_);
  at::exp_out(rows, all_logprobs.clamp_min_(kMinLogprob));
  Append(all_logprobs.mul_(rows).sum(1).neg(), entropies_);
}

at::Tensor TokenDistributions::LogitGradient(std::span<const float> slopes) && {
  // d logprob / d logits = (one_hot(token) - probabilities) / temperature
  const at::Tensor scales =
      at::tensor(at::ArrayRef(slopes.data(), slopes.size())).to(tokens_.device()).div(temperature_).unsqueeze(1);
  return probabilities_.mul_(scales.neg()).scatter_add_(1, tokens_, scales);
}

}  // namespace baton
