// Pieces that the architectures share.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/facts.h"
#include "model/kernels/row_ops.h"
#include "model/weights.h"

namespace baton {

struct Norm {
  const Parameter* weight = nullptr;
  float epsilon = 0;

  at::Tensor operator()(const at::Tensor& input) const { return RmsNorm(input, weight->value, epsilon); }
};

// The outputs of several layers on one input. Packed weights share one parallel region.
std::vector<at::Tensor> ApplyEach(std::initializer_list<const Linear*> layers, const at::Tensor& input);

inline at::Tensor RunMlp(const GatedMlp& mlp, const at::Tensor& input) {
  const std::vector<at::Tensor> halves = ApplyEach({mlp.gate, mlp.up}, input);
  return (*mlp.down)(SwiGlu(halves[0], halves[1], mlp.limit));
}

// Declares the parameters and streams of one module, under its dotted name.
class Scope {
 public:
  Scope(Weights& weights, ModelFacts& facts) : weights_(&weights), facts_(&facts) {}

  Scope Child(std::string_view name) const;
  Scope Child(std::string_view list, int index) const;

  // The same scope, for parameters that only steer selections and so get no gradient.
  Scope Steering() const;

  Parameter* AddParameter(std::string_view name, std::vector<int64_t> shape, Initializer initializer) const;
  Linear* AddLinear(std::string_view name, int64_t out, int64_t in, float deviation, bool bias = false) const;
  Norm AddNorm(std::string_view name, int64_t size, float epsilon) const;
  int AddStream(const StreamSpec& stream) const;
  const ExpertGroup* AddExperts(std::vector<GatedMlp> experts) const { return weights_->Add(std::move(experts)); }

  // Returns the layer's index among the MoE layers.
  int AddMoeLayer() const { return facts_->moe_layers++; }

 private:
  Weights* weights_;
  ModelFacts* facts_;
  std::string prefix_;
  bool differentiable_ = true;
};

// Copies host values to `device`.
at::Tensor IndexTensor(std::span<const int32_t> values, at::Device device);

// The rows of `table` [rows, width] that `rows` lists. Its gradient is summed in a fixed order.
at::Tensor GatherRows(const at::Tensor& table, std::span<const int32_t> rows);

// The same for a parameter, in whatever form it is held.
at::Tensor Lookup(const Parameter& table, std::span<const int32_t> rows);

// input [N, in] times `weight` [out, in] transposed. With several `groups` the input is [N, groups * in], and each of
// its equal parts meets only its own part of the weight's rows.
at::Tensor Multiply(const at::Tensor& input, const Parameter& weight, int groups = 1);

// Turns pair i by position * frequencies[i], and multiplies it by `amplitude`.
Rotation MakeRotation(std::span<const int32_t> positions, std::span<const float> frequencies, bool adjacent_pairs,
                      float amplitude, at::Device device);

// The indices of the `count` largest scores, or of all if there are fewer, in ascending order. Among equal scores the
// lower index wins; NaN always loses.
std::vector<int32_t> TopIndices(std::span<const float> scores, int64_t count);

}  // namespace baton
