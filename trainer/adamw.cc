#include "trainer/adamw.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <optional>

#include "model/ranks/messages.h"

namespace baton {
namespace {

// A float32 dot product loses digits as it grows, so long ones are summed from pieces, in float64.
constexpr int64_t kNormPiece = int64_t{1} << 20;

}  // namespace

AdamW::AdamW(const std::vector<NamedTensor>& parameters, const AdamWOptions& options)
    : options_(options), steps_(at::zeros({1}, parameters.empty() ? at::kCPU : parameters.front().value.device())) {
  for (const NamedTensor& parameter : parameters) {
    parameter.value.mutable_grad() = at::zeros_like(parameter.value);
    slots_.push_back({parameter, at::zeros_like(parameter.value), at::zeros_like(parameter.value)});
  }
}

absl::StatusOr<double> AdamW::Step(double learning_rate) {
  const at::NoGradGuard no_grad;
  const double norm = GradientNorm();
  if (!std::isfinite(norm)) return absl::InternalError("the gradient is not finite; try a lower learning rate");
  std::optional<at::Tensor> divisor;
  if (options_.max_grad_norm > 0 && norm > options_.max_grad_norm) {
    divisor = at::full({}, norm / options_.max_grad_norm, steps_.options());
  }
  steps_.add_(1);
  for (const Slot& slot : slots_) {
    const at::Tensor& value = slot.parameter.value;
    at::_fused_adamw_(value, value.grad(), slot.mean, slot.mean_square, /*max_exp_avg_sqs=*/{}, steps_, learning_rate,
                      options_.beta1, options_.beta2, value.dim() > 1 ? options_.weight_decay : 0, options_.epsilon,
                      /*amsgrad=*/false, /*maximize=*/false, divisor);
  }
  return norm;
}

void AdamW::ZeroGradients() {
  for (const Slot& slot : slots_) slot.parameter.value.grad().zero_();
}

void AdamW::Reset() {
  for (const NamedTensor& tensor : State()) tensor.value.zero_();
}

std::vector<NamedTensor> AdamW::State() const {
  std::vector<NamedTensor> state = {{"steps", steps_}};
  for (const Slot& slot : slots_) {
    state.push_back({slot.parameter.name + ".exp_avg", slot.mean});
    state.push_back({slot.parameter.name + ".exp_avg_sq", slot.mean_square});
  }
  return state;
}

double AdamW::GradientNorm() const {
  std::vector<at::Tensor> squares;
  for (const Slot& slot : slots_) {
    for (const at::Tensor& piece : slot.parameter.value.grad().view(-1).split(kNormPiece)) {
      squares.push_back(piece.dot(piece));
    }
  }
  const double sum = squares.empty() ? 0 : at::stack(squares).cpu().sum(at::kDouble).item<double>();
  return std::sqrt(options_.ranks != nullptr ? SumOverRanks(*options_.ranks, {sum})[0] : sum);
}

}  // namespace baton
