#include "model/image/orientation.h"

#include <algorithm>
#include <array>

namespace baton {
namespace {

constexpr uint32_t kOrientationTag = 0x112;
constexpr uint32_t kTiffLong = 4;  // The standard's type for the tag is a short, but some writers use this.
constexpr size_t kTiffEntryBytes = 12;

// For the tag's values 1 to 8.
constexpr std::array<Orientation, 8> kOrientations = {{
    {},
    {.mirror_x = true},
    {.mirror_x = true, .mirror_y = true},
    {.mirror_y = true},
    {.transpose = true},
    {.mirror_y = true, .transpose = true},
    {.mirror_x = true, .mirror_y = true, .transpose = true},
    {.mirror_x = true, .transpose = true},
}};

// 0 beyond the end.
uint32_t TiffNumber(std::string_view tiff, size_t offset, size_t bytes) {
  if (offset + bytes > tiff.size()) return 0;
  const bool big_endian = tiff.starts_with("MM");
  uint32_t number = 0;
  for (size_t i = 0; i < bytes; ++i) {
    number = number << 8 | static_cast<uint8_t>(tiff[offset + (big_endian ? i : bytes - 1 - i)]);
  }
  return number;
}

}  // namespace

Orientation ReadOrientation(std::string_view exif) {
  if (!exif.starts_with("MM") && !exif.starts_with("II")) return {};
  const size_t directory = TiffNumber(exif, 4, 4), entries = TiffNumber(exif, directory, 2);
  for (size_t i = 0; i < entries; ++i) {
    const size_t entry = directory + 2 + i * kTiffEntryBytes;
    if (TiffNumber(exif, entry, 2) != kOrientationTag) continue;
    const uint32_t value = TiffNumber(exif, entry + 8, TiffNumber(exif, entry + 2, 2) == kTiffLong ? 4 : 2);
    if (value >= 1 && value <= kOrientations.size()) return kOrientations[value - 1];
  }
  return {};
}

ImageSize UprightSize(ImageSize stored, Orientation orientation) {
  return orientation.transpose ? ImageSize{.width = stored.height, .height = stored.width} : stored;
}

RgbImage TurnUpright(RgbImage stored, Orientation orientation) {
  if (orientation == Orientation()) return stored;
  RgbImage upright{UprightSize(stored.size, orientation), std::vector<uint8_t>(stored.values.size())};
  const size_t width = stored.size.width, height = stored.size.height;
  for (size_t y = 0; y < height; ++y) {
    const size_t row = orientation.mirror_y ? height - 1 - y : y;
    for (size_t x = 0; x < width; ++x) {
      const size_t column = orientation.mirror_x ? width - 1 - x : x;
      const size_t target = orientation.transpose ? column * height + row : row * width + column;
      std::copy_n(&stored.values[3 * (y * width + x)], 3, &upright.values[3 * target]);
    }
  }
  return upright;
}

}  // namespace baton
