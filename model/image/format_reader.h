// What decode.cc needs from each file format.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/image/image.h"

namespace baton {

struct StoredHeader {
  ImageSize size;         // Before any turning.
  std::string_view exif;  // From its TIFF header on, or empty. It lasts until the reader's next call.
};

// Reads one file, which must outlive it. Call each method at most once, in order, and none after an error.
class FormatReader {
 public:
  FormatReader() = default;
  FormatReader(const FormatReader&) = delete;
  FormatReader& operator=(const FormatReader&) = delete;
  virtual ~FormatReader() = default;

  virtual std::string_view name() const = 0;

  // Allocates nothing that grows with the image's size.
  virtual absl::StatusOr<StoredHeader> ReadHeader() = 0;

  // [height, width, 3]. The caller has checked the size.
  virtual absl::StatusOr<std::vector<uint8_t>> ReadPixels() = 0;
};

inline constexpr const char* kTruncatedImage = "the file is truncated";

std::unique_ptr<FormatReader> NewPngReader(std::string_view file);
std::unique_ptr<FormatReader> NewJpegReader(std::string_view file);

}  // namespace baton
