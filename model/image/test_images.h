// Files for tests. tests/model/make_test_images.py writes those in testdata.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"
#include "model/image/image.h"

namespace baton {

inline constexpr const char* kTestImages = "model/image/testdata";

inline std::string TestImage(const fs::path& name) { return ReadFile(kTestImages / name).value(); }

template <typename Values>
uint32_t Crc32(const Values& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

inline std::string BigEndian(uint32_t n) { return {char(n >> 24), char(n >> 16), char(n >> 8), char(n)}; }

inline std::string PngChunk(std::string_view type, std::string_view data) {
  const std::string body = std::string(type).append(data);
  return BigEndian(data.size()) + body + BigEndian(Crc32(body));
}

inline RgbImage Pattern(ImageSize size) {
  RgbImage image{size};
  for (int y = 0; y < size.height; ++y) {
    for (int x = 0; x < size.width; ++x) {
      for (int c = 0; c < 3; ++c) image.values.push_back((x * x * 7 + y * 29 + x * y * 3 + c * 85) % 256);
    }
  }
  return image;
}

}  // namespace baton
