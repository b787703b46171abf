// The float32 matrix product on one CPU core, with the widest vectors that the machine has.
#pragma once

#include <cstdint>

namespace baton {

// A view of a matrix. One of the two strides is 1.
template <typename Element>
struct MatrixView {
  Element* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;

  Element* At(int64_t row, int64_t column) const { return data + row * row_stride + column * column_stride; }
  MatrixView Transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  MatrixView Rows(int64_t first, int64_t count) const {
    return {At(first, 0), count, columns, row_stride, column_stride};
  }
  MatrixView Columns(int64_t first, int64_t count) const {
    return {At(0, first), rows, count, row_stride, column_stride};
  }
};

using InputMatrix = MatrixView<const float>;
using OutputMatrix = MatrixView<float>;

// Splitting a product at multiples of these wastes no part of a tile.
inline constexpr int64_t kGemmRowUnit = 6;
inline constexpr int64_t kGemmColumnUnit = 48;

// c = a b, or c += a b with `accumulate`. No dimension is empty, and c's column stride is 1. Each element is one chain
// of multiply-adds in the order of the inner dimension, so it depends neither on the other rows and columns nor on how
// a caller splits the product. Thread-safe.
void Gemm(const InputMatrix& a, const InputMatrix& b, const OutputMatrix& c, bool accumulate);

}  // namespace baton
