#include "model/v41/moe.h"

#include <ATen/TensorOperators.h>

#include <utility>
#include <vector>

#include "model/experts.h"
#include "model/kernels/pointwise.h"
#include "model/v41/projection.h"

namespace baton::v41 {

Moe::Moe(const Config& config, const ExpertsConfig& experts, int moe_layer, const Scope& scope)
    : config_(&config), moe_layer_(moe_layer) {
  Linear* router = AddProjection(scope, "gate", experts.count, config.hidden_size);
  router->adaptable = false;
  router_ = router;
  bias_ = scope.Steering().AddParameter("gate.bias", {experts.count}, {});
  std::vector<GatedMlp> routed(experts.count);
  for (int i = 0; i < experts.count; ++i) routed[i] = AddExpert(scope.Child("experts", i));
  experts_ = scope.AddExperts(std::move(routed));
  shared_ = AddExpert(scope.Child("shared_experts"));
}

void Moe::AddImageBias(const Scope& scope) {
  image_bias_ = scope.Steering().AddParameter("gate.bias_vl", bias_->shape, {});
}

at::Tensor Moe::operator()(const at::Tensor& input, const Routing& routing, const at::Tensor& in_image) const {
  const at::Tensor scores = Pointwise((*router_)(input), Curve::kRootOfSoftplus);
  const at::Tensor bias = in_image.defined() ? image_bias_->value.where(in_image, bias_->value) : bias_->value;
  const at::Tensor chosen = routing.Choose(moe_layer_, scores.detach() + bias);
  at::Tensor weights = scores.gather(1, chosen.to(input.device()));
  if (config_->normalize_expert_weights && chosen.size(1) > 1) weights = weights / (SumAlong(weights, 1) + 1e-20);
  return RunMlp(shared_, input) + RunExperts(*experts_, input, chosen, weights * config_->expert_weight_scale);
}

GatedMlp Moe::AddExpert(const Scope& scope) const {
  const int hidden = config_->hidden_size, size = config_->expert_size;
  return {.gate = AddProjection(scope, "w1", size, hidden),
          .up = AddProjection(scope, "w3", size, hidden),
          .down = AddProjection(scope, "w2", hidden, size, kOutputGain),
          .limit = config_->swiglu_limit};
}

}  // namespace baton::v41
