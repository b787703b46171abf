#include "trainer/steering.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr std::string_view kIndexerPart = ".attn.indexer.", kRouterBiasPart = ".ffn.gate.bias";

// In the order of the backbone's layers.
std::vector<const Parameter*> SteeringParameters(const Model& model, std::string_view part) {
  std::vector<const Parameter*> found;
  for (const Parameter& parameter : model.weights().parameters()) {
    const std::string& name = parameter.name;
    if (name.starts_with("layers.") && (part.ends_with('.') ? absl::StrContains(name, part) : name.ends_with(part))) {
      found.push_back(&parameter);
    }
  }
  return found;
}

absl::Status MakeTrainable(const Model& model, std::string_view part, std::string_view key) {
  const std::vector<const Parameter*> found = SteeringParameters(model, part);
  if (found.empty()) return BadInput("train.", key, " has nothing to train: this model has no layers.*", part);
  for (const Parameter* parameter : found) parameter->value.set_requires_grad(true);
  return absl::OkStatus();
}

}  // namespace

absl::Status EnableSteering(const Model& model, const proto::TrainerSpec& spec) {
  if (spec.indexer_loss_weight() > 0) RETURN_IF_ERROR(MakeTrainable(model, kIndexerPart, "indexer_loss_weight"));
  if (spec.router_bias_rate() > 0) RETURN_IF_ERROR(MakeTrainable(model, kRouterBiasPart, "router_bias_rate"));
  return absl::OkStatus();
}

double BalanceRouters(const Model& model, std::span<const int64_t> loads, float rate) {
  const int64_t experts = model.facts().experts;
  double worst = 0;
  for (const Parameter* bias : SteeringParameters(model, kRouterBiasPart)) {
    const std::span<const int64_t> own = loads.first(experts);
    loads = loads.subspan(experts);
    const int64_t total = std::accumulate(own.begin(), own.end(), int64_t{0});
    std::vector<float> moves;
    for (const int64_t load : own) moves.push_back(load * experts < total ? rate : load * experts > total ? -rate : 0);
    if (bias->placement.held) bias->value.detach().add_(at::tensor(moves).to(model.device()));
    if (total > 0) worst = std::max(worst, static_cast<double>(std::ranges::max(own) * experts) / total);
  }
  return worst;
}

}  // namespace baton
