// Vectors stored in a BlockFormat. A row is format.Bytes(width) bytes: the elements' codes, two to a byte with the
// earlier in the low half if they have four bits, and then each block's scale.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

#include "model/kernels/minifloat.h"

namespace baton {

// [N, width] to [N, bytes], uint8. The rows stand for exactly what RoundBlocks gives, except that a block with a value
// that is not finite becomes all NaN.
at::Tensor PackRows(const at::Tensor& values, const BlockFormat& format);

// Back to [N, width], float32, in plain ATen. Kernels read the packed form instead.
at::Tensor UnpackRows(const at::Tensor& packed, const BlockFormat& format, int64_t width);

// Lists of vectors, one for each sequence, that lie in pages of a table. Entry j of sequence s is the row
//   pages[s][j / entries_per_page] * entries_per_page + j % entries_per_page.
// This must hold for every entry that some token may read. Other elements of `pages` are never used, and other rows of
// `table` never influence a result.
struct PagedRows {
  at::Tensor table;                     // [rows, width], or packed rows. Contiguous. It may have no rows.
  const BlockFormat* format = nullptr;  // Of packed rows.
  at::Tensor pages;                     // [sequences, pages], int32, contiguous, on the CPU.
  int entries_per_page = 1;

  // Fills `rows` with those of the consecutive entries of `sequence` from `first` on.
  void Locate(int32_t sequence, int32_t first, std::span<int32_t> rows) const {
    const int32_t* own = pages.const_data_ptr<int32_t>() + sequence * pages.size(1);
    int32_t page = first / entries_per_page, slot = first % entries_per_page;
    for (int32_t& row : rows) {
      row = own[page] * entries_per_page + slot;
      if (++slot == entries_per_page) {
        slot = 0;
        ++page;
      }
    }
  }

  // The same for any `entries`.
  void Locate(int32_t sequence, std::span<const int32_t> entries, std::span<int32_t> rows) const {
    const int32_t* own = pages.const_data_ptr<int32_t>() + sequence * pages.size(1);
    for (size_t i = 0; i < entries.size(); ++i) {
      rows[i] = own[entries[i] / entries_per_page] * entries_per_page + entries[i] % entries_per_page;
    }
  }
};

// For each token, some rows of a table.
struct SelectedRows {
  at::Tensor table;                     // [rows, width], or packed rows.
  at::Tensor rows;                      // [T, N], int32, contiguous, on the table's device. -1 selects nothing.
  const BlockFormat* format = nullptr;  // Of packed rows.
};

}  // namespace baton
