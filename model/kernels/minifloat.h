// The small number formats of DeepSeek-V4.1's checkpoints and KV cache.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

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
inline float RoundTo(const Minifloat& format, float value) {
  const float magnitude = std::min(std::abs(value), format.largest);
  const auto binade =
      std::bit_cast<float>(std::bit_cast<uint32_t>(std::max(magnitude, format.smallest_normal)) & kFloatExponentMask);
  // The last bit of the sum is worth one step of the format, so the addition does the rounding.
  const float shift = binade * static_cast<float>(1 << (kFloatMantissaBits - format.mantissa_bits));
  return std::copysign((magnitude + shift) - shift, value);
}

// The smallest power of two that is at least `value`, a positive normal number.
inline float CeilToPowerOfTwo(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + (1U << kFloatMantissaBits) - 1) & kFloatExponentMask);
}

inline float DecodeE8M0(uint8_t code) {
  return code == 0xff ? std::numeric_limits<float>::quiet_NaN() : std::ldexp(1.0F, code - 127);
}

inline float DecodeE4M3(uint8_t code) {
  if ((code & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const int exponent = (code >> 3) & 0xf;
  const int significand = (code & 7) + (exponent > 0 ? 8 : 0);
  const float magnitude = static_cast<float>(significand << std::max(exponent, 1)) * 0x1p-10F;
  return (code & 0x80) != 0 ? -magnitude : magnitude;
}

// `code` is below 16.
inline float DecodeE2M1(uint8_t code) {
  constexpr std::array<float, 8> kMagnitudes = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  return (code & 8) != 0 ? -kMagnitudes[code & 7] : kMagnitudes[code & 7];
}

// Consecutive blocks of a vector, each stored as small elements and one byte of scale. The last block may be short.
struct BlockFormat {
  int block;
  Minifloat element;
  int element_bits;
  float least_peak;         // A block's largest magnitude counts as at least this.
  bool power_of_two_scale;  // E8M0, rounded up. Otherwise E4M3, rounded to nearest.

  float Scale(float peak) const {
    const float ratio = std::max(peak, least_peak) / element.largest;
    return power_of_two_scale ? CeilToPowerOfTwo(ratio) : RoundTo(kE4M3, ratio);
  }

  constexpr int Bytes(int width) const { return (width * element_bits + 7) / 8 + (width + block - 1) / block; }
};

inline constexpr BlockFormat kWindowKvFormat = {32, kE4M3, 8, 1e-4F, true};
inline constexpr BlockFormat kGlobalKvFormat = {16, kE2M1, 4, 6 * 0x1p-9F, false};
inline constexpr BlockFormat kIndexFormat = {32, kE2M1, 4, 6 * 0x1p-126F, true};

}  // namespace baton
