#include "trainer/borrowed_weights.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "model/kernels/custom_gradient.h"

namespace baton {
namespace {

std::optional<int> LayerOf(const Parameter& parameter) {
  std::string_view name = absl::StripPrefix(parameter.name, "model.");
  int layer = 0;
  if (!absl::ConsumePrefix(&name, "layers.") || !absl::SimpleAtoi(name.substr(0, name.find('.')), &layer)) return {};
  return layer;
}

bool IsInDraftStage(const Parameter& parameter) { return parameter.name.starts_with("mtp."); }

// Each part is aligned as a tensor of its own would be, since some libraries' sums depend on that.
int64_t PaddedSize(const Parameter& parameter) {
  constexpr int64_t kAlignedFloats = 64;
  return (parameter.size() + kAlignedFloats - 1) / kAlignedFloats * kAlignedFloats;
}

int64_t FlatSize(std::span<const Parameter* const> parameters) {
  int64_t size = 0;
  for (const Parameter* parameter : parameters) size += PaddedSize(*parameter);
  return size;
}

// Calls `use` with each parameter and its part of `flat`.
template <typename Use>
void ForEachPart(std::span<const Parameter* const> parameters, const at::Tensor& flat, const Use& use) {
  int64_t first = 0;
  for (const Parameter* parameter : parameters) {
    use(*parameter, flat.narrow(0, first, parameter->size()).view(parameter->shape));
    first += PaddedSize(*parameter);
  }
}

}  // namespace

BorrowedWeights::BorrowedWeights(const Model& model) : ranks_(*model.ranks()->tensors), outside_layers_(ranks_.size()) {
  layers_.assign(model.facts().layers, outside_layers_);
  for (const Parameter& parameter : model.weights().parameters()) {
    if (!parameter.placement.lent || IsInDraftStage(parameter)) continue;
    const std::optional<int> layer = LayerOf(parameter);
    Loan& loan = (layer ? layers_.at(*layer) : outside_layers_)[parameter.placement.owner];
    loan.parameters.push_back(&parameter);
    if (parameter.value.requires_grad()) loan.trainable.push_back(&parameter);
  }
  ShareBuffers(std::span(&outside_layers_, 1));
  ShareBuffers(layers_);
  Borrow(outside_layers_, /*with_gradients=*/true);
}

BorrowedWeights::~BorrowedWeights() {
  Release(outside_layers_);
  for (Loans& loans : layers_) Release(loans);
}

at::Tensor BorrowedWeights::Pass(int layer, const at::Tensor& state) {
  Loans* earlier = layer > 0 ? &layers_[layer - 1] : nullptr;
  Loans* later = layer < std::ssize(layers_) ? &layers_[layer] : nullptr;
  if (earlier != nullptr) Release(*earlier);
  if (later != nullptr) Borrow(*later, /*with_gradients=*/false);
  if (!at::GradMode::is_enabled()) return state;

  // The second input puts the gate in every rank's graph, whether or not `state` needs a gradient there.
  at::Tensor passed = state.variable_data();
  AttachGradient({state, at::empty({0}).requires_grad_()}, {passed}, {},
                 [this, earlier, later](const Tensors& /*saved*/, const Tensors& gradients) {
                   if (later != nullptr) ReturnGradients(*later);
                   if (earlier != nullptr) Borrow(*earlier, /*with_gradients=*/true);
                   return Tensors{gradients[0], at::Tensor()};
                 });
  return passed;
}

void BorrowedWeights::Finish() { ReturnGradients(outside_layers_); }

void BorrowedWeights::ShareBuffers(std::span<Loans> layers) const {
  const auto share = [&](std::vector<const Parameter*> Loan::* list, at::Tensor Loan::* part) {
    int64_t largest = 0;
    for (const Loans& loans : layers) {
      int64_t size = 0;
      for (const Loan& loan : loans) size += FlatSize(loan.*list);
      largest = std::max(largest, size);
    }
    const at::Tensor buffer = at::empty({largest}, at::TensorOptions(at::kFloat).device(ranks_.device()));
    for (Loans& loans : layers) {
      int64_t first = 0;
      for (Loan& loan : loans) {
        loan.*part = buffer.narrow(0, first, FlatSize(loan.*list));
        first += (loan.*part).numel();
      }
    }
  };
  share(&Loan::parameters, &Loan::values);
  share(&Loan::trainable, &Loan::gradients);
}

void BorrowedWeights::Borrow(Loans& loans, bool with_gradients) const {
  const at::NoGradGuard no_grad;
  for (int owner = 0; owner < ranks_.size(); ++owner) {
    Loan& loan = loans[owner];
    if (loan.parameters.empty()) continue;
    if (with_gradients) loan.gradients.zero_();
    if (owner == ranks_.rank()) {
      ForEachPart(loan.parameters, loan.values,
                  [](const Parameter& held, const at::Tensor& part) { part.copy_(held.value); });
      ranks_.Broadcast(loan.values, owner);
      continue;
    }
    ranks_.Broadcast(loan.values, owner);
    ForEachPart(loan.parameters, loan.values, [&](const Parameter& hollow, const at::Tensor& part) {
      SetMemory(hollow.value, part);
      if (hollow.rounded.defined()) SetMemory(hollow.rounded, loan.rounded_copies.emplace_back(part.to(at::kBFloat16)));
    });
    if (!with_gradients) continue;
    ForEachPart(loan.trainable, loan.gradients,
                [](const Parameter& hollow, const at::Tensor& part) { hollow.value.mutable_grad() = part; });
  }
}

// It releases the loans too. An owner's own backward pass has added to its parameters' gradients directly.
void BorrowedWeights::ReturnGradients(Loans& loans) const {
  const at::NoGradGuard no_grad;
  for (int owner = 0; owner < ranks_.size(); ++owner) {
    if (!loans[owner].trainable.empty()) ranks_.Reduce(loans[owner].gradients, owner);
  }
  const Loan& own = loans[ranks_.rank()];
  ForEachPart(own.trainable, own.gradients,
              [](const Parameter& held, const at::Tensor& part) { held.value.grad().add_(part); });
  Release(loans);
}

void BorrowedWeights::Release(Loans& loans) const {
  for (int owner = 0; owner < ranks_.size(); ++owner) {
    if (owner == ranks_.rank()) continue;
    for (const Parameter* parameter : loans[owner].parameters) {
      SetMemory(parameter->value, {});
      if (parameter->rounded.defined()) SetMemory(parameter->rounded, {});
      parameter->value.mutable_grad().reset();
    }
    loans[owner].rounded_copies.clear();
  }
}

}  // namespace baton
