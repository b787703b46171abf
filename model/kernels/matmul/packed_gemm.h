// The product of float32 rows with a packed weight, on one CPU core.
#pragma once

#include <cstdint>

#include "model/kernels/matmul/gemm.h"
#include "model/kernels/matmul/packed_matrix.h"

namespace baton {

// Splitting a product of `rows` rows at multiples of this many columns wastes no part of a tile.
int64_t PackedGemmColumnUnit(int64_t rows);

// c = a w, where w is the transpose of c.columns rows of `weight`, from `first` on. It has the bits that Gemm gives
// with the same weight in float32. No dimension is empty, and both column strides are 1. Thread-safe.
void PackedGemm(const InputMatrix& a, const PackedMatrix& weight, int64_t first, const OutputMatrix& c);

}  // namespace baton
