// PNG and JPEG files to pixels. The bytes may be hostile: nothing here aborts or prints, and the limits in image.h
// bound time and memory (at most 12 bytes a pixel). Every error is BadInput and gives the cause; the caller says which
// image it was. Thread-safe.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "model/image/image.h"

namespace baton {

// "image/png" or "image/jpeg" if `bytes` start as such a file does, and otherwise empty.
std::string_view ImageMediaType(std::string_view bytes);

// The size that DecodeImage gives, from the header alone. Refuses other formats, JPEGs that are arithmetic-coded or not
// 8-bit, and files beyond the limits on bytes, sides and pixels. Damage after the header shows only in DecodeImage.
absl::StatusOr<ImageSize> ReadImageSize(std::string_view file);

// The picture as a viewer shows it: turned upright by its EXIF orientation (in a PNG, one before the pixels), with
// transparent parts over white. The reference preprocessor does neither; other images come out as it has them from
// Pillow. 16-bit samples keep their high byte, colour profiles and gamma are ignored, and an animation gives its
// default image. A truncated file is refused, as is one with damage that its format can reveal.
absl::StatusOr<RgbImage> DecodeImage(std::string_view file);

}  // namespace baton
