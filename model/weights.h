// A model's named tensors, and the linear layers that stand on them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/accumulate.h>

#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "model/kernels/bfloat16_linear.h"
#include "model/kernels/matmul/linear.h"

namespace baton {

struct Ranks;
struct StoredMatrix;

// How a parameter starts when there is no checkpoint: mean + deviation * N(0, 1), except where `values` lists them all.
struct Initializer {
  float mean = 0;
  float deviation = 0;
  std::vector<float> values;
};

// Where a parameter is, in a model that is divided among ranks. See model/division.h.
struct Placement {
  int owner = 0;
  bool held = true;   // By this rank. If not, its tensors are hollow, and it is neither packed nor mapped.
  bool lent = false;  // The other ranks borrow it to run its layer.
};

struct Parameter {
  std::string name;  // As in a Hugging Face checkpoint. An adapter's are "MODULE.lora_A.weight" and "...lora_B.weight".
  std::vector<int64_t> shape;
  Initializer initializer;
  // False if it only steers selections (an indexer, a router's bias), so that no loss gives it a gradient.
  bool differentiable = true;
  bool adapter = false;
  // Float32 and contiguous. It is trainable if it requires a gradient. Update it in place; never assign to it.
  at::Tensor value;
  // Under ModelOptions::packed, a matrix whose name ends in ".weight" has one of these instead of a value. Reach it
  // through Linear, Lookup or Multiply. A mapped one is a table that is only looked up.
  std::shared_ptr<const PackedMatrix> packed;
  std::shared_ptr<const StoredMatrix> mapped;
  // Under ModelOptions::bfloat16, a rounded copy of the value of the head and of each adaptable Linear's weight.
  at::Tensor rounded;
  Placement placement;

  int64_t size() const { return c10::multiply_integers(shape); }
};

// y = W x + b, plus the adapter's scale * B A x once one is attached.
struct Linear {
  std::string name;                   // The module: "model.layers.0.self_attn.q_proj".
  const Parameter* weight = nullptr;  // [out, in]
  const Parameter* bias = nullptr;    // [out], or none.
  // False for the head, routers, and layers that are not differentiable or are not one plain matrix product.
  bool adaptable = true;
  const Parameter* lora_a = nullptr;  // [rank, in]
  const Parameter* lora_b = nullptr;  // [out, rank]
  float lora_scale = 0;

  // [N, in] -> [N, out]
  at::Tensor operator()(const at::Tensor& input) const {
    if (weight->rounded.defined())
      return AddBiasAndAdapter(input, Bfloat16Linear(input, weight->value, weight->rounded));
    return AddBiasAndAdapter(input,
                             weight->packed ? ApplyLinear(input, *weight->packed) : ApplyLinear(input, weight->value));
  }

  // `product` is W x, and is overwritten.
  at::Tensor AddBiasAndAdapter(const at::Tensor& input, at::Tensor product) const {
    if (bias != nullptr) product.add_(bias->value);
    if (lora_a == nullptr) return product;
    // Not add's `alpha`, which may be fused in ATen's vector code and not at a tensor's end.
    return product.add(ApplyLinear(ApplyLinear(input, lora_a->value).mul(lora_scale), lora_b->value));
  }
};

struct GatedMlp {
  const Linear* gate = nullptr;
  const Linear* up = nullptr;
  const Linear* down = nullptr;
  float limit = std::numeric_limits<float>::infinity();
};

// The experts that one router chooses from.
struct ExpertGroup {
  int index = 0;  // In Weights::expert_groups().
  std::vector<GatedMlp> experts;
  const Ranks* ranks = nullptr;   // Under expert parallelism, those that hold them.
  bool led_by_rank_zero = false;  // The other ranks have no tokens, and must be told which group comes next.

  const Placement& placement(int64_t expert) const { return experts[expert].gate->weight->placement; }
};

struct LoraOptions {
  int rank = 0;
  float alpha = 0;  // The scale is alpha / rank.
  // As in PEFT: a module is chosen if its name is a target or ends with "." and a target. Empty: every adaptable one.
  std::vector<std::string> targets;
  uint64_t seed = 0;
};

// Owns the parameters and linear layers. Their addresses and their order never change.
class Weights {
 public:
  Weights() = default;
  Weights(const Weights&) = delete;
  Weights& operator=(const Weights&) = delete;

  // For architectures, which declare what they need before anything is allocated.
  Parameter* Add(Parameter parameter) { return &parameters_.emplace_back(std::move(parameter)); }
  Linear* Add(Linear linear) { return &linears_.emplace_back(std::move(linear)); }
  const ExpertGroup* Add(std::vector<GatedMlp> experts) {
    return &expert_groups_.emplace_back(ExpertGroup{static_cast<int>(expert_groups_.size()), std::move(experts)});
  }

  // A tied tensor is listed once. Adapters come last.
  const std::deque<Parameter>& parameters() const { return parameters_; }
  std::deque<Parameter>& parameters() { return parameters_; }
  const std::deque<Linear>& linears() const { return linears_; }
  std::deque<Linear>& linears() { return linears_; }
  const std::deque<ExpertGroup>& expert_groups() const { return expert_groups_; }
  std::deque<ExpertGroup>& expert_groups() { return expert_groups_; }

 private:
  std::deque<Parameter> parameters_;
  std::deque<Linear> linears_;
  std::deque<ExpertGroup> expert_groups_;
};

}  // namespace baton
