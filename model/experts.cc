#include "model/experts.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "model/kernels/hyper_connection.h"

namespace baton {

at::Tensor RunExperts(std::span<const GatedMlp> experts, const at::Tensor& input, const at::Tensor& chosen,
                      const at::Tensor& weights) {
  // A counting sort of the (token, slot) pairs by expert gives each expert one matrix.
  const std::span<const int64_t> pairs(chosen.const_data_ptr<int64_t>(), chosen.numel());
  std::vector<int64_t> loads(experts.size()), next_row(experts.size());
  for (const int64_t expert : pairs) ++loads[expert];
  std::exclusive_scan(loads.begin(), loads.end(), next_row.begin(), int64_t{0});
  const int64_t slots = chosen.size(1);
  std::vector<int32_t> token_of_row(pairs.size()), row_of_pair(pairs.size());
  for (int64_t pair = 0; pair < std::ssize(pairs); ++pair) {
    row_of_pair[pair] = next_row[pairs[pair]]++;
    token_of_row[row_of_pair[pair]] = pair / slots;
  }

  std::vector<const GatedMlp*> busy;
  for (size_t expert = 0; expert < experts.size(); ++expert) {
    if (loads[expert] > 0) busy.push_back(&experts[expert]);
  }
  std::erase(loads, 0);
  std::vector<at::Tensor> parts = GatherRows(input, token_of_row).split_with_sizes(loads);
  for (size_t i = 0; i < busy.size(); ++i) parts[i] = (*busy[i])(parts[i]);
  return WeightedSum(GatherRows(at::cat(parts), row_of_pair).unflatten(0, chosen.sizes()), weights);
}

}  // namespace baton
