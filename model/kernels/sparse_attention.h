#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "model/kernels/packed_rows.h"

namespace baton {

// Attention in which one vector is both key and value for all heads, and each token has its own list of them: all that
// `sources` select for it. With e(v) = exp(q . v / sqrt(D)), a head's output is sum e(v) v / (exp(sink) + sum e(v)).
// `queries` and the result are [T, heads, D], and `sinks` is [heads]. Differentiable unless a table is packed. Float32
// on the CPU reads the tables in place, and gives the same bits from packed rows as from their values; anything else
// goes to the twin in twins.h.
at::Tensor SparseAttention(const at::Tensor& queries, const at::Tensor& sinks,
                           const std::vector<SelectedRows>& sources);

}  // namespace baton
