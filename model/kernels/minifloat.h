// The small number formats of DeepSeek-V4.1's checkpoints and KV cache.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

// The CUDA kernels use the very same arithmetic.
#ifdef __CUDACC__
#define BATON_HOST_DEVICE __host__ __device__
#else
#define BATON_HOST_DEVICE
#endif

namespace baton {

struct Minifloat {
  int mantissa_bits;
  float smallest_normal;
  float largest;
};

inline constexpr Minifloat kE4M3 = {.mantissa_bits = 3, .smallest_normal = 0x1p-6F, .largest = 448};
inline constexpr Minifloat kE2M1 = {.mantissa_bits = 1, .smallest_normal = 1, .largest = 6};

inline constexpr int kFloatMantissaBits = 23;
inline constexpr uint32_t kFloatExponentMask = 0x7f800000;

// The nearest value of `format`, ties to the even code, saturating.
BATON_HOST_DEVICE inline float RoundTo(Minifloat format, float value) {
  const float magnitude = std::min(std::abs(value), format.largest);
  const auto binade =
      std::bit_cast<float>(std::bit_cast<uint32_t>(std::max(magnitude, format.smallest_normal)) & kFloatExponentMask);
  // The last bit of the sum is worth one step of the format, so the addition does the rounding.
  const float shift = binade * static_cast<float>(1 << (kFloatMantissaBits - format.mantissa_bits));
  return std::copysign((magnitude + shift) - shift, value);
}

// The smallest power of two that is at least `value`, a positive normal number.
BATON_HOST_DEVICE inline float CeilToPowerOfTwo(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + (1U << kFloatMantissaBits) - 1) & kFloatExponentMask);
}

BATON_HOST_DEVICE inline float DecodeE8M0(uint8_t code) {
  return code == 0xff ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, code - 127);
}

BATON_HOST_DEVICE inline float DecodeE4M3(uint8_t code) {
  if ((code & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = (code >> 3) & 0xf;
  const int significand = (code & 7) + (exponent > 0 ? 8 : 0);
  const float magnitude = static_cast<float>(significand << std::max(exponent, 1)) * 0x1p-10F;
  return (code & 0x80) != 0 ? -magnitude : magnitude;
}

// `code` is below 16.
BATON_HOST_DEVICE inline float DecodeE2M1(uint8_t code) {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

// The code of `magnitude`, a value of `format` that is not negative.
BATON_HOST_DEVICE inline uint8_t EncodeMagnitude(Minifloat format, float magnitude) {
  const int per_binade = 1 << format.mantissa_bits;
  if (magnitude < format.smallest_normal) return static_cast<uint8_t>(magnitude / format.smallest_normal * per_binade);
  const uint32_t above = std::bit_cast<uint32_t>(magnitude) - std::bit_cast<uint32_t>(format.smallest_normal);
  return (above >> (kFloatMantissaBits - format.mantissa_bits)) + per_binade;
}

inline constexpr uint8_t kNanScale = 0xff;  // In both E8M0 and E4M3.

// Consecutive blocks of a vector, each stored as small elements and one byte of scale. The last block may be short.
struct BlockFormat {
  int block;  // A multiple of 16.
  Minifloat element;
  int element_bits;
  float least_peak;         // A block's largest magnitude counts as at least this.
  bool power_of_two_scale;  // E8M0, rounded up. Otherwise E4M3, rounded to nearest.

  BATON_HOST_DEVICE float Scale(float peak) const {
    constexpr Minifloat kScale = kE4M3;  // Device code cannot refer to the host's constant.
    const float ratio = std::max(peak, least_peak) / element.largest;
    return power_of_two_scale ? CeilToPowerOfTwo(ratio) : RoundTo(kScale, ratio);
  }

  constexpr int ElementBytes(int width) const { return (width * element_bits + 7) / 8; }
  constexpr int Bytes(int width) const { return ElementBytes(width) + (width + block - 1) / block; }

  BATON_HOST_DEVICE float DecodeElement(uint8_t code) const {
    return element_bits == 4 ? DecodeE2M1(code) : DecodeE4M3(code);
  }
  BATON_HOST_DEVICE float DecodeScale(uint8_t code) const {
    return power_of_two_scale ? DecodeE8M0(code) : DecodeE4M3(code);
  }

  // Writes the block `index` of a vector to the vector's `row`, which is laid out as packed_rows.h says.
  BATON_HOST_DEVICE void PackBlock(const float* values, int width, int index, uint8_t* row) const {
    constexpr Minifloat kScale = kE4M3;
    const int first = index * block, end = std::min(first + block, width);
    float peak = 0;
    bool finite = true;
    for (int i = first; i < end; ++i) {
      peak = std::max(peak, std::abs(values[i]));
      finite &= std::isfinite(values[i]);
    }
    const float scale = Scale(peak);
    row[ElementBytes(width) + index] = !finite              ? kNanScale
                                       : power_of_two_scale ? std::bit_cast<uint32_t>(scale) >> kFloatMantissaBits
                                                            : EncodeMagnitude(kScale, scale);
    for (int i = first; i < end; ++i) {
      const float rounded = finite ? RoundTo(element, values[i] / scale) : 0;
      const int code = EncodeMagnitude(element, std::abs(rounded)) | (rounded < 0 ? 1 << (element_bits - 1) : 0);
      uint8_t& byte = row[i * element_bits / 8];
      byte = element_bits == 4 && i % 2 == 1 ? byte | code << 4 : code;
    }
  }

  // The value `i` of a packed row.
  BATON_HOST_DEVICE float Unpack(const uint8_t* row, int width, int i) const {
    const uint8_t code = element_bits == 4 ? row[i / 2] >> (i % 2 * 4) & 0xf : row[i];
    return DecodeElement(code) * DecodeScale(row[ElementBytes(width) + i / block]);
  }
};

inline constexpr BlockFormat kWindowKvFormat = {32, kE4M3, 8, 1e-4F, true};
inline constexpr BlockFormat kGlobalKvFormat = {16, kE2M1, 4, 6 * 0x1p-9F, false};
inline constexpr BlockFormat kIndexFormat = {32, kE2M1, 4, 6 * 0x1p-126F, true};

}  // namespace baton
