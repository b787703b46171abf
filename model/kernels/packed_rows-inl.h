// Reading the rows of packed_rows.h with Highway. Included once for each target.
#if defined(BATON_MODEL_KERNELS_PACKED_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_MODEL_KERNELS_PACKED_ROWS_INL_H_
#undef BATON_MODEL_KERNELS_PACKED_ROWS_INL_H_
#else
#define BATON_MODEL_KERNELS_PACKED_ROWS_INL_H_
#endif

#include <array>
#include <cstdint>

#include "hwy/highway.h"
#include "model/kernels/minifloat.h"
#include "model/kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::HWY_NAMESPACE {

// Sixteen values. Twice a value is a small integer, which a byte shuffle looks up.
HWY_INLINE void UnpackFourBits(const uint8_t* codes, float scale, float* out) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<int8_t> integers;
  const auto pairs = hn::ResizeBitCast(bytes, hn::LoadU(hn::Full64<uint8_t>(), codes));
  const auto single = hn::InterleaveLower(bytes, hn::And(pairs, hn::Set(bytes, 15)), hn::ShiftRight<4>(pairs));
  const auto table = hn::Dup128VecFromValues(integers, 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12);
  HWY_ALIGN int8_t doubled[16];
  hn::Store(hn::TableLookupBytes(table, hn::BitCast(integers, single)), integers, doubled);
  for (int64_t i = 0; i < 16; i += Width()) {
    const auto wide = hn::PromoteTo(hn::RebindToSigned<Floats>(), hn::LoadU(hn::Rebind<int8_t, Floats>(), doubled + i));
    hn::StoreU(hn::Mul(hn::ConvertTo(Floats(), wide), Splat(scale / 2)), Floats(), out + i);
  }
}

// Sixteen values. Moved up by seven bits, a code is the half-precision number of 1/256 of its value.
HWY_INLINE void UnpackEightBits(const uint8_t* codes, float scale, float* out) {
  const hn::Rebind<int16_t, Floats> halves;
  for (int64_t i = 0; i < 16; i += Width()) {
    const auto narrow = hn::LoadU(hn::Rebind<int8_t, Floats>(), reinterpret_cast<const int8_t*>(codes) + i);
    const auto bits = hn::AndNot(hn::Set(halves, 0x4000), hn::ShiftLeft<7>(hn::PromoteTo(halves, narrow)));
    const Vector value = hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
    hn::StoreU(hn::Mul(value, Splat(256 * scale)), Floats(), out + i);
  }
}

// The rows of a contiguous table as floats, whether or not they are packed.
class RowReader {
 public:
  RowReader(const void* table, const BlockFormat* format, int width) : table_(table), format_(format), width_(width) {}

  // The row itself, or `room` after unpacking it there.
  HWY_INLINE const float* Read(int64_t row, float* room) const {
    if (format_ == nullptr) return static_cast<const float*>(table_) + row * width_;
    const uint8_t* codes = static_cast<const uint8_t*>(table_) + row * row_bytes_;
    const uint8_t* scale = codes + format_->ElementBytes(width_);
    const int block = format_->block;
    int first = 0;
    for (; first + block <= width_; first += block, ++scale) {
      for (int i = first; i < first + block; i += 16) {
        if (format_->element_bits == 4) UnpackFourBits(codes + i / 2, scales_[*scale], room + i);
        if (format_->element_bits == 8) UnpackEightBits(codes + i, scales_[*scale], room + i);
      }
    }
    for (; first < width_; ++first) room[first] = format_->Unpack(codes, width_, first);
    return room;
  }

 private:
  static const float* ScaleTable(const BlockFormat& format) {
    const auto tabulate = [](float (*decode)(uint8_t)) {
      std::array<float, 256> values{};
      for (int code = 0; code < 256; ++code) values[code] = decode(code);
      return values;
    };
    static const std::array<float, 256> powers = tabulate(DecodeE8M0), small = tabulate(DecodeE4M3);
    return format.power_of_two_scale ? powers.data() : small.data();
  }

  const void* table_;
  const BlockFormat* format_;
  int width_;
  int row_bytes_ = format_ != nullptr ? format_->Bytes(width_) : 0;
  const float* scales_ = format_ != nullptr ? ScaleTable(*format_) : nullptr;
};

}  // namespace baton::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
