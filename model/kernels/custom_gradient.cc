#include "model/kernels/custom_gradient.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <memory>
#include <utility>

namespace baton {
namespace {

class CustomBackward final : public torch::autograd::Node {
 public:
  explicit CustomBackward(BackwardFunction backward) : backward_(std::move(backward)) {}

  void Save(const at::Tensor& tensor) {
    saved_.emplace_back(tensor, /*is_output=*/tensor.defined() && tensor.grad_fn().get() == this);
  }

  void release_variables() override {
    for (torch::autograd::SavedVariable& variable : saved_) variable.reset_data();
  }

 private:
  Tensors apply(Tensors&& gradients) override {
    const at::NoGradGuard no_grad;
    Tensors saved;
    saved.reserve(saved_.size());
    for (const torch::autograd::SavedVariable& variable : saved_) saved.push_back(variable.unpack(shared_from_this()));
    for (size_t i = 0; i < gradients.size(); ++i) {
      gradients[i] = gradients[i].defined() ? gradients[i].contiguous() : input_metadata(i).zeros_like();
    }
    return backward_(saved, gradients);
  }

  BackwardFunction backward_;
  std::vector<torch::autograd::SavedVariable> saved_;
};

}  // namespace

bool NeedsGradient(const Tensors& inputs) {
  return at::GradMode::is_enabled() &&
         std::ranges::any_of(inputs, [](const at::Tensor& input) { return input.defined() && input.requires_grad(); });
}

bool HoldsGradient(const at::Tensor& tensor) {
  return tensor.is_leaf() && tensor.grad().defined() && tensor.grad().is_contiguous();
}

void AttachGradient(const Tensors& inputs, const Tensors& outputs, const Tensors& saved, BackwardFunction backward) {
  if (!NeedsGradient(inputs)) return;
  const std::shared_ptr<CustomBackward> node(new CustomBackward(std::move(backward)), torch::autograd::deleteNode);
  node->set_next_edges(torch::autograd::collect_next_edges(inputs));
  torch::autograd::set_history(outputs, node);
  for (const at::Tensor& tensor : saved) node->Save(tensor);
}

void AttachRecomputation(const Tensors& inputs, const Tensors& outputs,
                         std::function<Tensors(const Tensors&)> compute) {
  // Parameters inside may need a gradient although no input does.
  Tensors with_anchor = inputs;
  with_anchor.push_back(at::empty({0}).requires_grad_());
  AttachGradient(with_anchor, outputs, inputs,
                 [compute = std::move(compute)](const Tensors& saved, const Tensors& output_gradients) {
                   Tensors gradients = Differentiate(saved, compute, output_gradients);
                   gradients.emplace_back();
                   return gradients;
                 });
}

Tensors Differentiate(const Tensors& inputs, const std::function<Tensors(const Tensors&)>& compute,
                      const Tensors& output_gradients) {
  const at::AutoGradMode gradients_on(true);
  Tensors leaves;
  for (const at::Tensor& input : inputs) {
    leaves.push_back(input.defined() ? input.detach().requires_grad_(input.requires_grad()) : input);
  }
  const Tensors outputs = compute(leaves);
  Tensors roots, seeds;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].requires_grad()) continue;
    roots.push_back(outputs[i]);
    seeds.push_back(output_gradients[i]);
  }
  if (!roots.empty()) torch::autograd::backward(roots, seeds);
  for (at::Tensor& leaf : leaves) leaf = leaf.defined() ? leaf.grad() : leaf;
  return leaves;
}

}  // namespace baton
