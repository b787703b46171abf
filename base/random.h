// Counter-based randomness: a value depends on a seed and a counter alone, so any of them can be drawn again after a
// restart. Stored runs depend on these functions; never change what they return.
#pragma once

#include <cstdint>

namespace baton {

// SplitMix64's output function.
constexpr uint64_t Scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

constexpr uint64_t RandomBits(uint64_t seed, uint64_t counter) { return Scramble(Scramble(seed) ^ Scramble(~counter)); }

// Uniform in [0, 1).
constexpr double RandomUnit(uint64_t seed, uint64_t counter) {
  return static_cast<double>(RandomBits(seed, counter) >> 11) * 0x1.0p-53;
}

}  // namespace baton
