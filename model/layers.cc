#include "model/layers.h"

#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "model/kernels/custom_gradient.h"

namespace baton {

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

Rotation MakeRotation(std::span<const int32_t> positions, std::span<const float> frequencies, bool adjacent_pairs,
                      float amplitude, at::Device device) {
  const at::Tensor speeds = at::tensor(at::ArrayRef<float>(frequencies.data(), frequencies.size()), at::kFloat);
  const at::Tensor angles = IndexTensor(positions, device).to(at::kFloat).outer(speeds.to(device));
  return {.cos = angles.cos().mul_(amplitude), .sin = angles.sin().mul_(amplitude), .adjacent_pairs = adjacent_pairs};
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
