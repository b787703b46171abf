#include "model/kernels/matmul/packed_matrix.h"

#include <sys/mman.h>

#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "hwy/base.h"
#include "model/kernels/minifloat.h"
#include "model/kernels/parallel_for.h"

namespace baton {
namespace {

constexpr int64_t kWordBytes = 4;

int64_t DivideUp(int64_t size, int64_t unit) { return (size + unit - 1) / unit; }

int64_t ScaleLines(const MatrixShape& shape) { return DivideUp(shape.row_scales(), kWordBytes); }
int64_t CodeLines(const MatrixShape& shape) { return DivideUp(shape.row_bytes(), kWordBytes); }

template <size_t kCodes>
std::array<float, kCodes> Tabulate(float (*decode)(uint8_t)) {
  std::array<float, kCodes> values;
  for (size_t code = 0; code < kCodes; ++code) values[code] = decode(code);
  return values;
}

uint16_t Half(const uint8_t* codes, int64_t index) { return codes[2 * index] | codes[2 * index + 1] << 8; }

void DecodeRow(const MatrixShape& shape, const uint8_t* codes, const uint8_t* scales, float* out) {
  static const auto kScales = Tabulate<256>(DecodeE8M0);
  static const auto kBytes = Tabulate<256>(DecodeE4M3);
  static const auto kNibbles = Tabulate<16>(DecodeE2M1);
  const auto fill = [&](const auto& value) {
    for (int64_t i = 0; i < shape.columns; ++i) out[i] = value(i);
  };
  const auto scale = [&](int64_t i) { return kScales[scales[i / kScaleColumns]]; };
  switch (shape.format) {
    case ElementFormat::kFloat32:
      std::memcpy(out, codes, shape.row_bytes());
      return;
    case ElementFormat::kFloat16:
      return fill([&](int64_t i) {
        // Highway's conversion does not know infinities and NaN.
        constexpr uint16_t kExponent = 0x7c00;
        const uint16_t bits = Half(codes, i);
        return (bits & kExponent) == kExponent ? std::numeric_limits<float>::quiet_NaN()
                                               : hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits));
      });
    case ElementFormat::kBfloat16:
      return fill([&](int64_t i) { return std::bit_cast<float>(uint32_t{Half(codes, i)} << 16); });
    case ElementFormat::kE4M3:
      return fill([&](int64_t i) { return scale(i) * kBytes[codes[i]]; });
    case ElementFormat::kE2M1:
      return fill([&](int64_t i) { return scale(i) * kNibbles[(codes[i / 2] >> (4 * (i % 2))) & 0xf]; });
  }
}

}  // namespace

int64_t MatrixShape::row_bytes() const {
  if (format == ElementFormat::kE2M1) return DivideUp(columns, 2);
  return columns * (format == ElementFormat::kFloat32 ? 4 : format == ElementFormat::kE4M3 ? 1 : 2);
}

int64_t MatrixShape::row_scales() const {
  return format == ElementFormat::kE4M3 || format == ElementFormat::kE2M1 ? DivideUp(columns, kScaleColumns) : 0;
}

void StoredMatrix::ReadRow(int64_t row, float* out) const {
  DecodeRow(shape, codes + row * shape.row_bytes(), scales + row / rows_per_scale * shape.row_scales(), out);
}

int64_t PackedMatrix::Bytes(const MatrixShape& shape) {
  return DivideUp(shape.rows, kPanelRows) * (ScaleLines(shape) + CodeLines(shape)) * kLineBytes;
}

PackedMatrix::PackedMatrix(const MatrixShape& shape, std::shared_ptr<uint8_t> memory)
    : shape_(shape),
      codes_offset_(ScaleLines(shape) * kLineBytes),
      panel_bytes_(codes_offset_ + CodeLines(shape) * kLineBytes),
      memory_(std::move(memory)) {}

void PackedMatrix::SetRows(int64_t first, const StoredMatrix& rows) {
  const int64_t bytes = shape_.row_bytes(), scale_count = shape_.row_scales();
  for (int64_t i = 0; i < rows.shape.rows; ++i) {
    uint8_t* start = memory_.get() + (first + i) / kPanelRows * panel_bytes_;
    const int64_t lane = (first + i) % kPanelRows;
    const uint8_t* scales = rows.scales + i / rows.rows_per_scale * scale_count;
    for (int64_t block = 0; block < scale_count; ++block) start[block * kPanelRows + lane] = scales[block];
    const uint8_t* from = rows.codes + i * bytes;
    uint8_t* to = start + codes_offset_ + lane * kWordBytes;
    int64_t done = 0;
    for (; done + kWordBytes <= bytes; done += kWordBytes, to += kLineBytes) std::memcpy(to, from + done, kWordBytes);
    if (done < bytes) std::memcpy(to, from + done, bytes - done);
  }
}

void PackedMatrix::ReadRow(int64_t row, float* out) const {
  const uint8_t* start = panel(row / kPanelRows);
  const int64_t lane = row % kPanelRows, words = CodeLines(shape_), scale_count = shape_.row_scales();
  std::vector<uint8_t> gathered(words * kWordBytes + scale_count);
  uint8_t *codes = gathered.data(), *scales = codes + words * kWordBytes;
  for (int64_t word = 0; word < words; ++word) {
    std::memcpy(codes + word * kWordBytes, start + codes_offset_ + word * kLineBytes + lane * kWordBytes, kWordBytes);
  }
  for (int64_t block = 0; block < scale_count; ++block) scales[block] = start[block * kPanelRows + lane];
  DecodeRow(shape_, codes, scales, out);
}

std::shared_ptr<uint8_t> AllocatePackedMemory(int64_t bytes) {
  const size_t size = bytes + kReadAheadBytes;
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  ::madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<uint8_t*>(memory), [size](uint8_t* start) { ::munmap(start, size); }};
}

}  // namespace baton
