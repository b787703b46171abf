#include "model/kernels/custom_gradient.h"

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

}  // namespace baton
