// Matrices in the number formats of a checkpoint. Free of tensors.
#pragma once

#include <cstdint>
#include <memory>

namespace baton {

enum class ElementFormat { kFloat32, kFloat16, kBfloat16, kE4M3, kE2M1 };

// The columns that share an E8M0 scale.
inline constexpr int64_t kScaleColumns = 32;

struct MatrixShape {
  ElementFormat format;
  int64_t rows;
  int64_t columns;

  int64_t row_bytes() const;
  int64_t row_scales() const;  // 0 unless the format is FP8 or FP4.
};

// A view of a matrix as a checkpoint has it: row by row, with an FP4 pair's even column in the low half of its byte.
struct StoredMatrix {
  MatrixShape shape;
  const uint8_t* codes = nullptr;   // [rows, row_bytes], at any alignment.
  const uint8_t* scales = nullptr;  // [ceil(rows / rows_per_scale), row_scales]
  int64_t rows_per_scale = 1;

  // `out` has room for a row.
  void ReadRow(int64_t row, float* out) const;
};

// The same codes in the order that PackedGemm reads them. A panel is 16 rows. It holds their scales, as [row_scales,
// 16] bytes padded to a cache line, and then their codes, as [words, 16] words of 32 bits. So a vector of words holds
// the next few columns of as many rows, whatever the format. Padding is zero.
class PackedMatrix {
 public:
  static constexpr int64_t kPanelRows = 16;
  static constexpr int64_t kLineBytes = 4 * kPanelRows;

  static int64_t Bytes(const MatrixShape& shape);

  // `memory` is Bytes(shape) of what AllocatePackedMemory gave, aligned to a line.
  PackedMatrix(const MatrixShape& shape, std::shared_ptr<uint8_t> memory);

  // Copies `rows`, which have this format and width, to the rows from `first` on.
  void SetRows(int64_t first, const StoredMatrix& rows);
  void ReadRow(int64_t row, float* out) const;

  const MatrixShape& shape() const { return shape_; }
  const uint8_t* panel(int64_t index) const { return memory_.get() + index * panel_bytes_; }
  const uint8_t* end() const { return panel((shape_.rows + kPanelRows - 1) / kPanelRows); }
  int64_t panel_bytes() const { return panel_bytes_; }
  int64_t codes_offset() const { return codes_offset_; }  // In a panel.

 private:
  MatrixShape shape_;
  int64_t codes_offset_;
  int64_t panel_bytes_;
  std::shared_ptr<uint8_t> memory_;
};

// Zeros on huge pages where the system allows, which spares a pass over the weights most of its address translations.
// Reading ahead past their end is safe. Null if there is no room.
std::shared_ptr<uint8_t> AllocatePackedMemory(int64_t bytes);

}  // namespace baton
