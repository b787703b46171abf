// An image in memory, and the limits on one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace baton {

inline constexpr size_t kMaxImageBytes = size_t{32} << 20;  // Of the file.
inline constexpr int kMaxImageSide = 1 << 15;
inline constexpr int kMaxImagePixels = 1 << 25;  // Enough for an 8K screenshot or a 24-megapixel photograph.
// Each scan of a progressive JPEG is a pass over the whole image, and may take just a few bytes. Encoders write 10
// to 20.
inline constexpr int kMaxJpegScans = 64;

struct ImageSize {
  int width = 0;
  int height = 0;

  size_t area() const { return static_cast<size_t>(width) * height; }
  bool operator==(const ImageSize&) const = default;
};

struct RgbImage {
  ImageSize size;
  std::vector<uint8_t> values;  // [height, width, 3]
};

}  // namespace baton
