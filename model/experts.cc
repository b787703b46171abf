#include "model/experts.h"

#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "model/expert_exchange.h"
#include "model/kernels/fused.h"
#include "model/kernels/hyper_connection.h"
#include "model/kernels/matmul/products.h"

namespace baton {
namespace {

// Whether the experts are alike, and are bare products on the CPU that need no gradient.
bool CanGroup(std::span<const GatedMlp* const> experts, const at::Tensor& rows) {
  const auto needs_gradient = [](const at::Tensor& tensor) {
    return at::GradMode::is_enabled() && tensor.defined() && tensor.requires_grad();
  };
  const auto is_bare = [&](const Linear* layer) {
    return layer->bias == nullptr && layer->lora_a == nullptr && !layer->weight->rounded.defined() &&
           !needs_gradient(layer->weight->value);
  };
  const auto fits = [&](const GatedMlp* expert) {
    return is_bare(expert->gate) && is_bare(expert->up) && is_bare(expert->down) &&
           expert->limit == experts[0]->limit && expert->down->weight->shape == experts[0]->down->weight->shape;
  };
  return !experts.empty() && HasFusedKernel(rows) && !needs_gradient(rows) && std::ranges::all_of(experts, fits);
}

// `rows` holds loads[0] inputs of the first expert, then those of the next, and so on. The projections of all experts
// take two parallel regions, however many there are.
at::Tensor RunGrouped(std::span<const GatedMlp* const> experts, std::span<const int64_t> loads,
                      const at::Tensor& rows) {
  std::vector<WeightProduct> products;
  const auto plan = [&](const Linear* GatedMlp::* layer, const at::Tensor& input) {
    const int64_t in = input.size(1), out = (experts[0]->*layer)->weight->shape[0];
    at::Tensor output = NewFloats({input.size(0), out});
    for (int64_t i = 0, row = 0; i < std::ssize(experts); row += loads[i++]) {
      const Parameter& weight = *(experts[i]->*layer)->weight;
      products.push_back({.input = {In(input) + row * in, loads[i], in, in, 1},
                          .packed = weight.packed.get(),
                          .floats = In(weight.value),
                          .output = {Out(output) + row * out, loads[i], out, out, 1}});
    }
    return output;
  };
  const at::Tensor gate = plan(&GatedMlp::gate, rows), up = plan(&GatedMlp::up, rows);
  RunProducts(std::exchange(products, {}));
  const at::Tensor activations = SwiGlu(gate, up, experts[0]->limit);
  at::Tensor output = plan(&GatedMlp::down, activations);
  RunProducts(products);
  return output;
}

at::Tensor RunInTurn(std::span<const GatedMlp* const> experts, at::IntArrayRef loads, const at::Tensor& rows) {
  std::vector<at::Tensor> parts = rows.split_with_sizes(loads);
  for (size_t i = 0; i < experts.size(); ++i) parts[i] = RunMlp(*experts[i], parts[i]);
  return at::cat(parts);
}

}  // namespace

at::Tensor RunExperts(const ExpertGroup& group, const at::Tensor& input, const at::Tensor& chosen,
                      const at::Tensor& weights) {
  const std::span<const int64_t> pairs(chosen.const_data_ptr<int64_t>(), chosen.numel());
  SortedPairs sorted = SortByExpert(pairs, chosen.size(1), std::ssize(group.experts));
  const at::Tensor rows = GatherRows(input, sorted.token_of_row);
  const at::Tensor outputs = group.ranks != nullptr ? ExchangeWithExperts(group, sorted.loads, rows)
                                                    : RunSortedRows(group.experts, std::move(sorted.loads), rows);
  return WeightedSum(GatherRows(outputs, sorted.row_of_pair).unflatten(0, chosen.sizes()), weights);
}

SortedPairs SortByExpert(std::span<const int64_t> pairs, int64_t slots, int64_t experts) {
  std::vector<int64_t> loads(experts), next_row(experts);
  for (const int64_t expert : pairs) ++loads[expert];
  std::exclusive_scan(loads.begin(), loads.end(), next_row.begin(), int64_t{0});
  std::vector<int32_t> token_of_row(pairs.size()), row_of_pair(pairs.size());
  for (int64_t pair = 0; pair < std::ssize(pairs); ++pair) {
    row_of_pair[pair] = next_row[pairs[pair]]++;
    token_of_row[row_of_pair[pair]] = pair / slots;
  }
  return {std::move(loads), std::move(token_of_row), std::move(row_of_pair)};
}

at::Tensor RunSortedRows(std::span<const GatedMlp> experts, std::vector<int64_t> loads, const at::Tensor& rows) {
  std::vector<const GatedMlp*> busy;
  for (size_t expert = 0; expert < experts.size(); ++expert) {
    if (loads[expert] > 0) busy.push_back(&experts[expert]);
  }
  std::erase(loads, 0);
  return CanGroup(busy, rows) ? RunGrouped(busy, loads, rows) : RunInTurn(busy, loads, rows);
}

}  // namespace baton
