#pragma once

#include "model/image/image.h"

namespace baton {

// Bicubic resampling, antialiased when it shrinks. The model's reference preprocessor uses Pillow, so this gives the
// same bytes as Pillow 12.1: first the width, then the height, each rounded to 8 bits. No side of either size may be 0.
RgbImage ResizeBicubic(const RgbImage& image, ImageSize size);

}  // namespace baton
