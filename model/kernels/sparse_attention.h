#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace baton {

// For each token, some rows of a table.
struct SelectedRows {
  at::Tensor table;  // [rows, D]
  at::Tensor rows;   // [T, N], int32, contiguous, on the table's device. -1 selects nothing.
};

// Attention in which one vector is both key and value for all heads, and each token has its own list of them: all that
// `sources` select for it. With e(v) = exp(q . v / sqrt(D)), a head's output is sum e(v) v / (exp(sink) + sum e(v)).
// `queries` and the result are [T, heads, D], and `sinks` is [heads]. Differentiable. Float32 on the CPU reads the
// tables in place; anything else goes to the twin in twins.h.
at::Tensor SparseAttention(const at::Tensor& queries, const at::Tensor& sinks,
                           const std::vector<SelectedRows>& sources);

}  // namespace baton
