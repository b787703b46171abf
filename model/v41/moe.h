// A router, its experts, and the expert that every token uses.
#pragma once

#include <ATen/core/Tensor.h>

#include "model/layers.h"
#include "model/routing.h"
#include "model/v41/config.h"

namespace baton::v41 {

class Moe {
 public:
  // `config` must outlive it. `moe_layer` is its place in the Routing that it will be given.
  Moe(const Config& config, const ExpertsConfig& experts, int moe_layer, const Scope& scope);

  // Declares the bias that routes tokens in images. `scope` is the constructor's.
  void AddImageBias(const Scope& scope);

  // `input` and the result are [T, d]. `in_image` is as in Pass.
  at::Tensor operator()(const at::Tensor& input, const Routing& routing, const at::Tensor& in_image) const;

 private:
  GatedMlp AddExpert(const Scope& scope) const;

  const Config* config_;
  int moe_layer_;
  const Linear* router_;
  const Parameter* bias_;
  const Parameter* image_bias_ = nullptr;
  const ExpertGroup* experts_;
  GatedMlp shared_;
};

}  // namespace baton::v41
