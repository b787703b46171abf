// Finding a token's entries in a stream's table.
#pragma once

#include <cstdint>
#include <span>

#include "model/token_batch.h"

namespace baton::v41 {

// Fills `rows` with the rows of `view.table` that hold the consecutive entries of `sequence` from `first` on.
inline void LocateEntries(const StreamView& view, int32_t sequence, int32_t first, std::span<int32_t> rows) {
  const int32_t* pages = view.pages.const_data_ptr<int32_t>() + sequence * view.pages.size(1);
  int32_t page = first / view.entries_per_page, slot = first % view.entries_per_page;
  for (int32_t& row : rows) {
    row = pages[page] * view.entries_per_page + slot;
    if (++slot == view.entries_per_page) {
      slot = 0;
      ++page;
    }
  }
}

}  // namespace baton::v41
