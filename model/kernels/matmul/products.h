// Several products with weights, computed in one parallel region. Free of tensors.
#pragma once

#include <cstdint>
#include <span>

#include "model/kernels/matmul/gemm.h"
#include "model/kernels/matmul/packed_matrix.h"

namespace baton {

// output = input x the transpose of some of a weight's rows. Both column strides are 1, and no width is 0.
struct WeightProduct {
  InputMatrix input;
  const PackedMatrix* packed = nullptr;  // The weight is this, or else `floats`.
  const float* floats = nullptr;         // [rows, input.columns]
  int64_t first = 0;                     // The weight's row for the output's column 0.
  OutputMatrix output;
};

// Divides the work of all `products` evenly among LibTorch's threads, and waits. Each has the bits of Gemm.
void RunProducts(std::span<const WeightProduct> products);

}  // namespace baton
