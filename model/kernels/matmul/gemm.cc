// A tile of c stays in registers while elements of a are broadcast against a packed panel of b. Only b must be packed,
// so when a few tokens meet a large weight the product is transposed: the tokens are packed, and the weight streams
// from memory once, as it lies.
#include "model/kernels/matmul/gemm.h"

#include <algorithm>
#include <cstring>

#include "model/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/matmul/gemm.cc"
#include "hwy/aligned_allocator.h"
#include "hwy/cache_control.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kLineFloats = 16;
constexpr int64_t kTileRows = kGemmRowUnit;
constexpr int kTileVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kTileColumns = kTileVectors * kLanes;

// A packed block of b takes about 300 KB, and so stays in the L2 cache.
constexpr int64_t kBlockColumns = 192;
constexpr int64_t kBlockFloats = kBlockColumns * 384;
constexpr int64_t kMaxDepth = 2048;
constexpr int64_t kBandRows = 8 * kTileRows;
// Up to this many rows, transposing the result costs less than packing a transposed b.
constexpr int64_t kFewRows = kBlockColumns;
constexpr int64_t kStripeColumns = 768;

struct Scratch {
  alignas(HWY_ALIGNMENT) float packed_b[kBlockFloats];
  alignas(HWY_ALIGNMENT) float packed_a[kBandRows * kMaxDepth];
  alignas(HWY_ALIGNMENT) float transposed_c[kStripeColumns * kFewRows];
};

Scratch& ThreadScratch() {
  thread_local const auto scratch = hwy::MakeUniqueAligned<Scratch>();
  return *scratch;
}

int64_t RoundUp(int64_t n, int64_t unit) { return (n + unit - 1) / unit * unit; }

HWY_INLINE void Transpose4x4(const float* from, int64_t from_stride, float* to, int64_t to_stride) {
  const hn::FixedTag<float, 4> d;
  const auto r0 = hn::LoadU(d, from);
  const auto r1 = hn::LoadU(d, from + from_stride);
  const auto r2 = hn::LoadU(d, from + 2 * from_stride);
  const auto r3 = hn::LoadU(d, from + 3 * from_stride);
  const auto low01 = hn::InterleaveLower(d, r0, r1);
  const auto low23 = hn::InterleaveLower(d, r2, r3);
  const auto high01 = hn::InterleaveUpper(d, r0, r1);
  const auto high23 = hn::InterleaveUpper(d, r2, r3);
  hn::StoreU(hn::ConcatLowerLower(d, low23, low01), d, to);
  hn::StoreU(hn::ConcatUpperUpper(d, low23, low01), d, to + to_stride);
  hn::StoreU(hn::ConcatLowerLower(d, high23, high01), d, to + 2 * to_stride);
  hn::StoreU(hn::ConcatUpperUpper(d, high23, high01), d, to + 3 * to_stride);
}

void CopyTransposing(const InputMatrix& from, float* to, int64_t to_stride) {
  const int64_t stride = from.column_stride;
  // Sixteen columns at a time fill whole cache lines of the destination.
  for (int64_t first = 0; first < from.columns; first += kLineFloats) {
    const int64_t end = std::min(first + kLineFloats, from.columns);
    const int64_t whole_rows = (end - first) % 4 == 0 ? from.rows / 4 * 4 : 0;
    for (int64_t i = 0; i < whole_rows; i += 4) {
      for (int64_t j = first; j < end; j += 4) {
        Transpose4x4(from.data + j * stride + i, stride, to + i * to_stride + j, to_stride);
      }
    }
    for (int64_t j = first; j < end; ++j) {
      for (int64_t i = whole_rows; i < from.rows; ++i) to[i * to_stride + j] = from.data[j * stride + i];
    }
  }
}

// Copies a view of either layout to rows that lie `to_stride` apart.
void Copy(const InputMatrix& from, float* to, int64_t to_stride) {
  if (from.column_stride != 1) return CopyTransposing(from, to, to_stride);
  const Floats d;
  for (int64_t i = 0; i < from.rows; ++i) {
    const float* row = from.data + i * from.row_stride;
    int64_t j = 0;
    for (; j + kLanes <= from.columns; j += kLanes) {
      hwy::Prefetch(row + 8 * from.row_stride + j);
      hn::StoreU(hn::LoadU(d, row + j), d, to + i * to_stride + j);
    }
    for (; j < from.columns; ++j) to[i * to_stride + j] = row[j];
  }
}

// Panels of [depth, at most kTileColumns], one after another. The last is padded with zeros to whole vectors.
void PackB(const InputMatrix& b, float* packed) {
  for (int64_t j = 0; j < b.columns; j += kTileColumns) {
    const int64_t columns = std::min(kTileColumns, b.columns - j);
    const int64_t width = RoundUp(columns, kLanes);
    float* panel = packed + j * b.rows;
    if (width != columns) std::fill_n(panel, b.rows * width, 0.0F);
    Copy(b.Columns(j, columns), panel, width);
  }
}

// Tiles of [depth, kTileRows], one after another, from whole tiles of a column-major a. Read as it lies, each step of
// the inner dimension would touch a new page, and with a power-of-two stride the same cache set.
void PackA(const InputMatrix& a, float* packed) {
  for (int64_t k = 0; k < a.columns; ++k) {
    const float* column = a.data + k * a.column_stride;
    for (int64_t i = 0; i < a.rows; i += kLineFloats) hwy::Prefetch(column + 16 * a.column_stride + i);
    for (int64_t i = 0; i + kTileRows <= a.rows; i += kTileRows) {
      std::memcpy(packed + i * a.columns + k * kTileRows, column + i, kTileRows * sizeof(float));
    }
  }
}

// c is [kTileRows, kVectors * kLanes]. Where a has fewer rows, its last is repeated.
template <int kVectors>
HWY_NOINLINE void MultiplyWholeTile(const InputMatrix& a, const float* HWY_RESTRICT panel, float* HWY_RESTRICT c,
                                    int64_t c_stride, bool accumulate) {
  const Floats d;
  hn::Vec<Floats> sums[kTileRows][kVectors];
  const float* rows[kTileRows];
  HWY_UNROLL(6)
  for (int i = 0; i < kTileRows; ++i) {
    rows[i] = a.At(std::min<int64_t>(i, a.rows - 1), 0);
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) {
      sums[i][v] = accumulate ? hn::LoadU(d, c + i * c_stride + v * kLanes) : hn::Zero(d);
      hwy::Prefetch(c + (i + kTileRows) * c_stride + v * kLanes);
    }
  }
  const int64_t step = a.column_stride;
  const int64_t end = a.columns * step;
  const int64_t two_tiles_down = 2 * kTileRows * a.row_stride;
  for (int64_t k = 0; k < end;) {
    HWY_UNROLL(6)
    for (int i = 0; i < kTileRows; ++i) hwy::Prefetch(rows[i] + two_tiles_down + k);
    for (const int64_t line_end = std::min(end, k + kLineFloats * step); k < line_end; k += step) {
      hn::Vec<Floats> b[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) b[v] = hn::Load(d, panel + v * kLanes);
      panel += kVectors * kLanes;
      HWY_UNROLL(6)
      for (int i = 0; i < kTileRows; ++i) {
        const auto element = hn::Set(d, rows[i][k]);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(element, b[v], sums[i][v]);
      }
    }
  }
  HWY_UNROLL(6)
  for (int i = 0; i < kTileRows; ++i) {
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[i][v], d, c + i * c_stride + v * kLanes);
  }
}

InputMatrix AsInput(const OutputMatrix& m) { return {m.data, m.rows, m.columns, m.row_stride, m.column_stride}; }

template <int kVectors = kTileVectors>
void MultiplyTile(const InputMatrix& a, const float* panel, const OutputMatrix& c, bool accumulate) {
  constexpr int64_t kWidth = kVectors * kLanes;
  if constexpr (kVectors > 1) {
    if (c.columns <= kWidth - kLanes) return MultiplyTile<kVectors - 1>(a, panel, c, accumulate);
  }
  if (c.rows == kTileRows && c.columns == kWidth) {
    return MultiplyWholeTile<kVectors>(a, panel, c.data, c.row_stride, accumulate);
  }
  float whole[kTileRows * kWidth] = {};
  if (accumulate) Copy(AsInput(c), whole, kWidth);
  MultiplyWholeTile<kVectors>(a, panel, whole, kWidth, accumulate);
  Copy({whole, c.rows, c.columns, kWidth, 1}, c.data, c.row_stride);
}

// At most kBandRows rows of a against a packed block of b.
void MultiplyBand(const InputMatrix& a, const OutputMatrix& c, bool accumulate, Scratch& scratch) {
  const int64_t depth = a.columns;
  const bool pack = a.column_stride != 1;
  if (pack) PackA(a, scratch.packed_a);
  for (int64_t i = 0; i < a.rows; i += kTileRows) {
    const int64_t rows = std::min(kTileRows, a.rows - i);
    const InputMatrix tile = pack && rows == kTileRows
                                 ? InputMatrix{scratch.packed_a + i * depth, rows, depth, 1, kTileRows}
                                 : a.Rows(i, rows);
    for (int64_t j = 0; j < c.columns; j += kTileColumns) {
      const int64_t columns = std::min(kTileColumns, c.columns - j);
      MultiplyTile(tile, scratch.packed_b + j * depth, c.Rows(i, rows).Columns(j, columns), accumulate);
    }
  }
}

void MultiplyInBlocks(const InputMatrix& a, const InputMatrix& b, const OutputMatrix& c, bool accumulate,
                      Scratch& scratch) {
  const int64_t max_depth = std::min(kMaxDepth, kBlockFloats / RoundUp(std::min(kBlockColumns, c.columns), kLanes));
  const int64_t slices = (a.columns + max_depth - 1) / max_depth;
  for (int64_t j = 0; j < c.columns; j += kBlockColumns) {
    const int64_t columns = std::min(kBlockColumns, c.columns - j);
    for (int64_t slice = 0; slice < slices; ++slice) {
      const int64_t k = a.columns * slice / slices;
      const int64_t depth = a.columns * (slice + 1) / slices - k;
      PackB(b.Rows(k, depth).Columns(j, columns), scratch.packed_b);
      for (int64_t i = 0; i < c.rows; i += kBandRows) {
        const int64_t rows = std::min(kBandRows, c.rows - i);
        MultiplyBand(a.Rows(i, rows).Columns(k, depth), c.Rows(i, rows).Columns(j, columns), accumulate || slice > 0,
                     scratch);
      }
    }
  }
}

void Multiply(const InputMatrix& a, const InputMatrix& b, const OutputMatrix& c, bool accumulate) {
  Scratch& scratch = ThreadScratch();
  if (accumulate || b.column_stride == 1 || a.rows > kFewRows) return MultiplyInBlocks(a, b, c, accumulate, scratch);
  for (int64_t j = 0; j < c.columns; j += kStripeColumns) {
    const int64_t columns = std::min(kStripeColumns, c.columns - j);
    const OutputMatrix stripe{scratch.transposed_c, columns, c.rows, c.rows, 1};
    MultiplyInBlocks(b.Columns(j, columns).Transposed(), a.Transposed(), stripe, false, scratch);
    Copy(AsInput(stripe).Transposed(), c.At(0, j), c.row_stride);
  }
}

}  // namespace
}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(Multiply);

void Gemm(const InputMatrix& a, const InputMatrix& b, const OutputMatrix& c, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(Multiply)(a, b, c, accumulate);
}

}  // namespace baton
#endif
