// Lanes run across the weight's rows, so each element of c is one chain of multiply-adds, as in Gemm. Decoding a weight
// is exact, and happens in registers, except where many rows of a would repeat a costly decoding.
#include "model/kernels/matmul/packed_gemm.h"

#include <algorithm>
#include <bit>

#include "model/kernels/highway_targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "model/kernels/matmul/packed_gemm.cc"
#include "hwy/aligned_allocator.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::CappedTag<float, PackedMatrix::kPanelRows> kFloats;
constexpr hn::RebindToUnsigned<decltype(kFloats)> kWords;
using Vector = hn::Vec<decltype(kFloats)>;
using Words = hn::Vec<decltype(kWords)>;

constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr int kPanelRows = PackedMatrix::kPanelRows;
constexpr int kPanelVectors = kPanelRows / kLanes;
constexpr int64_t kLineBytes = PackedMatrix::kLineBytes;

// A tile is at most kTileRows rows of a against kTilePanels panels. A row alone needs more panels to hide the latency
// of its multiply-adds.
constexpr int kTileRows = kLanes >= 8 ? 6 : 3;
constexpr int kTilePanels = kLanes == 16 ? 4 : 1;
constexpr int kLoneRowPanels = kLanes >= 8 ? 4 : 1;
constexpr int64_t kStreamAheadBytes = 1024;

// A format has kPerWord columns in a word. Decode gives one of them, before any scale.
struct Float32 {
  static constexpr int kPerWord = 1;
  static constexpr bool kScaled = false;
  static constexpr bool kCostly = false;
  static HWY_INLINE Vector Decode(Words words, int) { return hn::BitCast(kFloats, words); }
};

struct Bfloat16 {
  static constexpr int kPerWord = 2;
  static constexpr bool kScaled = false;
  static constexpr bool kCostly = false;
  static HWY_INLINE Vector Decode(Words words, int column) {
    return hn::BitCast(kFloats, column == 0 ? hn::ShiftLeft<16>(words) : hn::And(words, hn::Set(kWords, 0xffff0000)));
  }
};

struct Float16 {
  static constexpr int kPerWord = 2;
  static constexpr bool kScaled = false;
  static constexpr bool kCostly = true;
  static HWY_INLINE Vector Decode(Words words, int column) {
    constexpr hn::Rebind<uint16_t, decltype(kFloats)> kBits;
    constexpr hn::Rebind<hwy::float16_t, decltype(kFloats)> kHalves;
    const auto bits = hn::TruncateTo(kBits, column == 0 ? words : hn::ShiftRight<16>(words));
    return hn::PromoteTo(kFloats, hn::BitCast(kHalves, bits));
  }
};

template <int kExponentBits, int kMantissaBits>
struct SmallFloat {
  static constexpr int kBits = 1 + kExponentBits + kMantissaBits;
  static constexpr int kPerWord = 32 / kBits;
  static constexpr bool kScaled = true;
  static constexpr bool kCostly = true;
  static HWY_INLINE Vector Decode(Words words, int column) {
    constexpr uint32_t kBias = (1 << (kExponentBits - 1)) - 1;
    constexpr uint32_t kMagnitude = ((1 << (kBits - 1)) - 1) << (23 - kMantissaBits);
    const Words top = hn::ShiftLeftSame(words, 32 - kBits * (column + 1));
    const Words fields = hn::And(hn::ShiftRight<8 - kExponentBits>(top), hn::Set(kWords, kMagnitude));
    const Vector normal = hn::BitCast(kFloats, hn::Add(fields, hn::Set(kWords, (127 - kBias) << 23)));
    // With an exponent field of 0 the value is this, and with any other this is the larger.
    const Vector least_normal = hn::Set(kFloats, std::bit_cast<float>((128 - kBias) << 23));
    const Vector subnormal = hn::MulSub(normal, hn::Set(kFloats, 2), least_normal);
    return hn::CopySignToAbs(hn::Min(normal, subnormal), hn::BitCast(kFloats, top));
  }
};

HWY_INLINE Vector DecodeScales(const uint8_t* codes) {
  const Words exponents = hn::PromoteTo(kWords, hn::LoadU(hn::Rebind<uint8_t, decltype(kFloats)>(), codes));
  // Code 0 is 2^-127, a subnormal number.
  return hn::BitCast(kFloats, hn::Max(hn::ShiftLeft<23>(exponents), hn::Set(kWords, 1 << 22)));
}

// Panels that are read side by side. Where there are too few, the last is repeated.
template <int kPanels>
struct Panels {
  const uint8_t* starts[kPanels];
  int64_t codes_offset;
};

// Each line of codes that is read asks for the memory `distance` past its panel's start, which then grows by `step`.
struct Lookahead {
  int64_t distance;
  int64_t step;
  int64_t panel_bytes;  // A distance that reaches this skips to the next group of panels.
};

// Calls `use(column, vector, weights)` for every vector of every column, column by column.
template <typename Format, int kPanels, typename Use>
HWY_INLINE void ForColumns(const Panels<kPanels> panels, int64_t columns, Lookahead ahead, const Use& use) {
  constexpr int kVectors = kPanels * kPanelVectors;
  [[maybe_unused]] Vector scales[kVectors];
  int64_t offset = panels.codes_offset;
  const auto read_column = [&](int64_t first, int column) HWY_ATTR __attribute__((always_inline)) {
    HWY_UNROLL(8) for (int v = 0; v < kVectors; ++v) {
      const auto* line = reinterpret_cast<const uint32_t*>(panels.starts[v / kPanelVectors] + offset);
      const Vector weights = Format::Decode(hn::Load(kWords, line + v % kPanelVectors * kLanes), column);
      if constexpr (Format::kScaled) {
        use(first + column, v, hn::Mul(weights, scales[v]));
      } else {
        use(first + column, v, weights);
      }
    }
  };
  const int64_t block = Format::kScaled ? kScaleColumns : columns;
  for (int64_t first = 0; first < columns;) {
    if constexpr (Format::kScaled) {
      HWY_UNROLL(8) for (int v = 0; v < kVectors; ++v) {
        const uint8_t* codes = panels.starts[v / kPanelVectors] + first / kScaleColumns * kPanelRows;
        scales[v] = DecodeScales(codes + v % kPanelVectors * kLanes);
      }
    }
    const int64_t end = std::min(columns, first + block);
    for (; first + Format::kPerWord <= end; first += Format::kPerWord, offset += kLineBytes) {
      HWY_UNROLL(4)
      for (int p = 0; p < kPanels; ++p) __builtin_prefetch(panels.starts[p] + ahead.distance, 0, /*to L2*/ 2);
      ahead.distance += ahead.step;
      if (kPanels > 1 && ahead.distance == ahead.panel_bytes) ahead.distance *= kPanels;
      HWY_UNROLL(8) for (int column = 0; column < Format::kPerWord; ++column) read_column(first, column);
    }
    for (int column = 0; first + column < end; ++column) read_column(first, column);
    first = end;
  }
}

// `c` is [kRows, kPanels * kPanelRows].
template <typename Format, int kRows, int kPanels>
HWY_NOINLINE void MultiplyWholeTile(const InputMatrix& a, const Panels<kPanels>& panels, Lookahead ahead, float* c,
                                    int64_t c_stride) {
  constexpr int kVectors = kPanels * kPanelVectors;
  Vector sums[kRows][kVectors];
  const float* rows[kRows];
  HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
    rows[i] = a.At(i, 0);
    HWY_UNROLL(8) for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::Zero(kFloats);
    HWY_UNROLL(4) for (int p = 0; p < kPanels; ++p) __builtin_prefetch(c + i * c_stride + p * kPanelRows);
  }
  Vector weights[kVectors];
  const auto add = [&](int64_t column, int vector, Vector decoded) HWY_ATTR __attribute__((always_inline)) {
    if constexpr (kRows == 1) {
      sums[0][vector] = hn::MulAdd(hn::Set(kFloats, rows[0][column]), decoded, sums[0][vector]);
      return;
    }
    weights[vector] = decoded;
    if (vector < kVectors - 1) return;
    HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
      const Vector element = hn::Set(kFloats, rows[i][column]);
      HWY_UNROLL(8) for (int v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(element, weights[v], sums[i][v]);
    }
  };
  ForColumns<Format>(panels, a.columns, ahead, add);
  HWY_UNROLL(6) for (int i = 0; i < kRows; ++i) {
    HWY_UNROLL(8) for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[i][v], kFloats, c + i * c_stride + v * kLanes);
  }
}

// `c` takes the panels' rows from `skipped` on.
template <typename Format, int kRows, int kPanels>
void MultiplyTile(const InputMatrix& a, const Panels<kPanels>& panels, Lookahead ahead, int64_t skipped,
                  const OutputMatrix& c) {
  if constexpr (kRows > 2) {
    if (a.rows < kRows) return MultiplyTile<Format, kRows - 1>(a, panels, ahead, skipped, c);
  }
  constexpr int kWidth = kPanels * kPanelRows;
  if (c.columns == kWidth) return MultiplyWholeTile<Format, kRows>(a, panels, ahead, c.data, c.row_stride);
  float whole[kRows][kWidth];
  MultiplyWholeTile<Format, kRows>(a, panels, ahead, whole[0], kWidth);
  for (int i = 0; i < kRows; ++i) std::copy_n(whole[i] + skipped, c.columns, c.At(i, 0));
}

// The result lasts until the thread's next call.
template <typename Format>
Panels<kTilePanels> Expand(const Panels<kTilePanels>& panels, int64_t columns, Lookahead ahead) {
  thread_local hwy::AlignedVector<float> scratch;
  const int64_t panel_floats = columns * kPanelRows;
  if (std::ssize(scratch) < kTilePanels * panel_floats) scratch.resize(kTilePanels * panel_floats);
  float* floats = scratch.data();
  ForColumns<Format>(panels, columns, ahead, [&](int64_t column, int v, Vector weights) HWY_ATTR {
    float* line = floats + v / kPanelVectors * panel_floats + column * kPanelRows;
    hn::Store(weights, kFloats, line + v % kPanelVectors * kLanes);
  });
  Panels<kTilePanels> expanded{.codes_offset = 0};
  for (int p = 0; p < kTilePanels; ++p) expanded.starts[p] = reinterpret_cast<uint8_t*>(floats + p * panel_floats);
  return expanded;
}

// Calls `body(panels, skipped, part of c)` for each group of panels that holds some of the rows.
template <int kPanels, typename Body>
HWY_INLINE void ForGroups(const PackedMatrix& weight, int64_t first, const OutputMatrix& c, const Body& body) {
  const int64_t end = first + c.columns;
  for (int64_t row = first; row < end;) {
    const int64_t skipped = row % kPanelRows, count = std::min(end - row, kPanels * kPanelRows - skipped);
    Panels<kPanels> panels{.codes_offset = weight.codes_offset()};
    for (int p = 0; p < kPanels; ++p)
      panels.starts[p] = weight.panel(std::min(row + p * kPanelRows, end - 1) / kPanelRows);
    body(panels, skipped, c.Columns(row - first, count));
    row += count;
  }
}

template <typename Format>
void MultiplyInFormat(const InputMatrix& a, const PackedMatrix& weight, int64_t first, const OutputMatrix& c) {
  const Lookahead stream{
      .distance = weight.codes_offset() + kStreamAheadBytes, .step = kLineBytes, .panel_bytes = weight.panel_bytes()};
  if (a.rows == 1) {
    return ForGroups<kLoneRowPanels>(weight, first, c, [&](const auto& panels, int64_t skipped, const auto& part) {
      MultiplyTile<Format, 1>(a, panels, stream, skipped, part);
    });
  }
  // Tiles are of nearly equal height, since a low one would wait for its own sums.
  const int64_t tiles = (a.rows + kTileRows - 1) / kTileRows;
  const int64_t least_rows = a.rows / tiles, taller_tiles = a.rows % tiles;
  // Each tile fetches its share of the next panels.
  const int64_t share_bytes = weight.panel_bytes() / tiles, share_step = (kLineBytes + tiles - 1) / tiles;
  ForGroups<kTilePanels>(weight, first, c, [&](const auto& panels, int64_t skipped, const OutputMatrix& part) {
    if (tiles == 1) return MultiplyTile<Format, kTileRows>(a, panels, stream, skipped, part);
    const auto decoded = Format::kCostly ? Expand<Format>(panels, a.columns, stream) : panels;
    for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
      const int64_t rows = least_rows + (tile < taller_tiles ? 1 : 0);
      const Lookahead share{.distance = kTilePanels * weight.panel_bytes() + tile * share_bytes, .step = share_step};
      using Held = std::conditional_t<Format::kCostly, Float32, Format>;
      MultiplyTile<Held, kTileRows>(a.Rows(row, rows), decoded, Format::kCostly ? Lookahead{} : share, skipped,
                                    part.Rows(row, rows));
      row += rows;
    }
  });
}

void MultiplyPacked(const InputMatrix& a, const PackedMatrix& weight, int64_t first, const OutputMatrix& c) {
  switch (weight.shape().format) {
    case ElementFormat::kFloat32:
      return MultiplyInFormat<Float32>(a, weight, first, c);
    case ElementFormat::kFloat16:
      return MultiplyInFormat<Float16>(a, weight, first, c);
    case ElementFormat::kBfloat16:
      return MultiplyInFormat<Bfloat16>(a, weight, first, c);
    case ElementFormat::kE4M3:
      return MultiplyInFormat<SmallFloat<4, 3>>(a, weight, first, c);
    case ElementFormat::kE2M1:
      return MultiplyInFormat<SmallFloat<2, 1>>(a, weight, first, c);
  }
}

int64_t TileColumns(int64_t rows) { return int64_t{rows == 1 ? kLoneRowPanels : kTilePanels} * kPanelRows; }

}  // namespace
}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace baton {

HWY_EXPORT(MultiplyPacked);
HWY_EXPORT(TileColumns);

int64_t PackedGemmColumnUnit(int64_t rows) { return HWY_DYNAMIC_DISPATCH(TileColumns)(rows); }

void PackedGemm(const InputMatrix& a, const PackedMatrix& weight, int64_t first, const OutputMatrix& c) {
  HWY_DYNAMIC_DISPATCH(MultiplyPacked)(a, weight, first, c);
}

}  // namespace baton
#endif
