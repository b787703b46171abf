#include "model/layers.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "model/kernels/custom_gradient.h"
#include "model/kernels/fused.h"
#include "model/kernels/matmul/products.h"

namespace baton {

std::vector<at::Tensor> ApplyEach(std::initializer_list<const Linear*> layers, const at::Tensor& input) {
  std::vector<at::Tensor> outputs;
  outputs.reserve(layers.size());
  const auto is_packed = [](const Linear* layer) { return layer->weight->packed != nullptr; };
  if (!std::ranges::all_of(layers, is_packed) || !input.is_contiguous() || input.requires_grad()) {
    for (const Linear* layer : layers) outputs.push_back((*layer)(input));
    return outputs;
  }
  const int64_t rows = input.size(0), in = input.size(1);
  absl::InlinedVector<WeightProduct, 3> products;
  for (const Linear* layer : layers) {
    CHECK_EQ(in, layer->weight->shape[1]);
    const int64_t out = layer->weight->shape[0];
    products.push_back({.input = {In(input), rows, in, in, 1},
                        .packed = layer->weight->packed.get(),
                        .output = {Out(outputs.emplace_back(NewFloats({rows, out}))), rows, out, out, 1}});
  }
  RunProducts(products);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = layers.begin()[i]->AddBiasAndAdapter(input, outputs[i]);
  return outputs;
}

Scope Scope::Child(std::string_view name) const {
  Scope child = *this;
  absl::StrAppend(&child.prefix_, name, ".");
  return child;
}

Scope Scope::Child(std::string_view list, int index) const { return Child(absl::StrCat(list, ".", index)); }

Scope Scope::Steering() const {
  Scope steering = *this;
  steering.differentiable_ = false;
  return steering;
}

Parameter* Scope::AddParameter(std::string_view name, std::vector<int64_t> shape, Initializer initializer) const {
  return weights_->Add(Parameter{.name = absl::StrCat(prefix_, name),
                                 .shape = std::move(shape),
                                 .initializer = std::move(initializer),
                                 .differentiable = differentiable_});
}

Linear* Scope::AddLinear(std::string_view name, int64_t out, int64_t in, float deviation, bool bias) const {
  const Scope module = Child(name);
  return weights_->Add(Linear{.name = absl::StrCat(prefix_, name),
                              .weight = module.AddParameter("weight", {out, in}, {.deviation = deviation}),
                              .bias = bias ? module.AddParameter("bias", {out}, {}) : nullptr,
                              .adaptable = differentiable_});
}

Norm Scope::AddNorm(std::string_view name, int64_t size, float epsilon) const {
  return {.weight = Child(name).AddParameter("weight", {size}, {.mean = 1}), .epsilon = epsilon};
}

int Scope::AddStream(const StreamSpec& stream) const {
  facts_->streams.push_back(stream);
  return static_cast<int>(facts_->streams.size()) - 1;
}

at::Tensor IndexTensor(std::span<const int32_t> values, at::Device device) {
  return at::tensor(at::ArrayRef<int32_t>(values.data(), values.size()), at::kInt).to(device);
}

at::Tensor GatherRows(const at::Tensor& table, std::span<const int32_t> rows) {
  const at::Tensor index = IndexTensor(rows, table.device());
  if (!HoldsGradient(table)) return table.index_select(0, index);
  at::Tensor gathered = table.detach().index_select(0, index);
  AttachGradient({table}, {gathered}, {table, index}, [](const Tensors& saved, const Tensors& gradients) {
    saved[0].grad().index_add_(0, saved[1], gradients[0]);
    return Tensors(1);
  });
  return gathered;
}

at::Tensor Lookup(const Parameter& table, std::span<const int32_t> rows) {
  if (table.value.defined()) return GatherRows(table.value, rows);
  const int64_t width = table.shape[1];
  at::Tensor gathered = NewFloats({std::ssize(rows), width});
  float* out = Out(gathered);
  CHECK(std::ranges::all_of(rows, [&](int32_t row) { return row >= 0 && row < table.shape[0]; })) << table.name;
  constexpr int64_t kCostOfDecoding = 8;
  ForRanges(std::ssize(rows), kCostOfDecoding * width, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      table.packed ? table.packed->ReadRow(rows[i], out + i * width) : table.mapped->ReadRow(rows[i], out + i * width);
    }
  });
  return gathered;
}

at::Tensor Multiply(const at::Tensor& input, const Parameter& weight, int groups) {
  if (weight.packed) return ApplyLinear(input, *weight.packed, groups);
  if (groups == 1) return ApplyLinear(input, weight.value);
  std::vector<at::Tensor> parts = input.chunk(groups, 1);
  const std::vector<at::Tensor> weights = weight.value.chunk(groups, 0);
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = ApplyLinear(parts[i], weights[i]);
  return at::cat(parts, 1);
}

Rotation MakeRotation(std::span<const int32_t> positions, std::span<const float> frequencies, bool adjacent_pairs,
                      float amplitude, at::Device device) {
  // One scalar function for every angle: ATen's vector code may round differently at a tensor's end.
  const at::Tensor turns = at::empty({2, std::ssize(positions), std::ssize(frequencies)}, at::kFloat);
  float *cos = turns.mutable_data_ptr<float>(), *sin = cos + turns.numel() / 2;
  for (const int32_t position : positions) {
    for (const float frequency : frequencies) {
      const float angle = static_cast<float>(position) * frequency;
      *cos++ = std::cos(angle) * amplitude;
      *sin++ = std::sin(angle) * amplitude;
    }
  }
  const at::Tensor on_device = turns.to(device);
  return {.cos = on_device[0], .sin = on_device[1], .adjacent_pairs = adjacent_pairs};
}

std::vector<int32_t> TopIndices(std::span<const float> scores, int64_t count) {
  std::vector<int32_t> indices(scores.size());
  std::iota(indices.begin(), indices.end(), 0);
  if (count >= std::ssize(scores)) return indices;
  const auto rank = [&](int32_t i) {
    return std::tuple(std::isnan(scores[i]), std::isnan(scores[i]) ? 0 : -scores[i], i);
  };
  std::ranges::nth_element(indices, indices.begin() + count, {}, rank);
  indices.resize(count);
  std::ranges::sort(indices);
  return indices;
}

}  // namespace baton
