// Running the experts that a router chose.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

#include "model/layers.h"

namespace baton {

// For each token, the sum over its `chosen` experts of weight * expert(input). `weights` is shaped like `chosen`.
at::Tensor RunExperts(const ExpertGroup& group, const at::Tensor& input, const at::Tensor& chosen,
                      const at::Tensor& weights);

// The (token, slot) pairs as rows in the order of their experts, which gives each expert one matrix.
struct SortedPairs {
  std::vector<int64_t> loads;  // The rows of each expert.
  std::vector<int32_t> token_of_row;
  std::vector<int32_t> row_of_pair;
};

// `pairs` is [tokens, slots], and names each one's expert.
SortedPairs SortByExpert(std::span<const int64_t> pairs, int64_t slots, int64_t experts);

// Gives the first loads[0] of `rows` to the first expert, and so on, in this process. There is at least one row.
at::Tensor RunSortedRows(std::span<const GatedMlp> experts, std::vector<int64_t> loads, const at::Tensor& rows);

}  // namespace baton
