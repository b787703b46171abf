// EXIF orientation: cameras store the sensor's rows and note how to turn them.
#pragma once

#include <string_view>

#include "model/image/image.h"

namespace baton {

// The steps from the stored picture to the upright one, in this order.
struct Orientation {
  bool mirror_x = false;
  bool mirror_y = false;
  bool transpose = false;

  bool operator==(const Orientation&) const = default;
};

// `exif` starts at its TIFF header. Where it is empty or malformed, the picture counts as upright.
Orientation ReadOrientation(std::string_view exif);

ImageSize UprightSize(ImageSize stored, Orientation orientation);
RgbImage TurnUpright(RgbImage stored, Orientation orientation);

}  // namespace baton
