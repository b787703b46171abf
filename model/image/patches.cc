#include "model/image/patches.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "model/image/decode.h"
#include "model/image/resize.h"

namespace baton {
namespace {

constexpr uint8_t kBorderGrey = 127;
constexpr int kSpanDelimiters = 2;

// The largest grid of about this shape within the budget. The order of the operations is the reference's: a side is
// often a whole number of patches but for rounding, which then decides.
ImageGrid LargestGrid(const VisionConfig& config, double width, double height) {
  const int budget = config.max_tokens - kSpanDelimiters, cell = config.cell_size;
  const double tallness = height / width;
  // In cells: rows * (columns + 1) = budget.
  const double columns = std::sqrt(budget / tallness + 0.25) - 0.5, rows = columns * tallness;
  if (columns < 1) return {.rows = budget / 2 * cell, .columns = cell};
  if (rows < 1) return {.rows = cell, .columns = (budget - 1) * cell};
  const int cell_side = cell * config.patch_size;
  const double scale = std::min(std::floor(columns) * cell_side / width, std::floor(rows) * cell_side / height);
  const auto patches = [&](double side) { return std::max(1, static_cast<int>(side * scale / config.patch_size)); };
  return {.rows = patches(height), .columns = patches(width)};
}

// Halves go to the even neighbour, as in Python.
int NearestPixel(double position) { return static_cast<int>(std::nearbyint(position)); }

// The size at which an image goes on its canvas. One too thin to show keeps a line of pixels.
ImageSize FittedSize(const VisionConfig& config, ImageSize image, ImageSize canvas) {
  const double width = image.width, height = image.height;
  if (config.max_aspect && width >= *config.max_aspect * height) return canvas;
  if (width / height > static_cast<double>(canvas.width) / canvas.height) {
    return {.width = canvas.width, .height = std::max(1, NearestPixel(height / width * canvas.width))};
  }
  return {.width = std::max(1, NearestPixel(width / height * canvas.height)), .height = canvas.height};
}

float Normalized(uint8_t sample) { return static_cast<float>(sample) / 255 * 2 - 1; }

}  // namespace

ImageGrid CellGrid(const VisionConfig& config, ImageGrid patches) {
  const int cell = config.cell_size;
  return {.rows = (patches.rows + cell - 1) / cell, .columns = (patches.columns + cell - 1) / cell};
}

int SpanTokens(const VisionConfig& config, ImageGrid patches) {
  const ImageGrid cells = CellGrid(config, patches);
  return cells.rows * (cells.columns + 1) + kSpanDelimiters;
}

ImageGrid PlanPatchGrid(const VisionConfig& config, ImageSize size) {
  double width = size.width, height = size.height;
  if (config.max_aspect) width = std::min(width, height * *config.max_aspect);
  if (width * height < config.min_pixels) {
    const double scale = std::sqrt(config.min_pixels / (width * height));
    width = std::floor(width * scale);
    height = std::floor(height * scale);
  }
  const ImageGrid grid{.rows = static_cast<int>(std::ceil(height / config.patch_size)),
                       .columns = static_cast<int>(std::ceil(width / config.patch_size))};
  return SpanTokens(config, grid) <= config.max_tokens ? grid : LargestGrid(config, width, height);
}

absl::StatusOr<ImageGrid> ReadPatchGrid(const VisionConfig& config, std::string_view file) {
  ASSIGN_OR_RETURN(const ImageSize size, ReadImageSize(file));
  return PlanPatchGrid(config, size);
}

ImagePatches MakePatches(const VisionConfig& config, const RgbImage& image) {
  const ImageGrid grid = PlanPatchGrid(config, image.size);
  const int side = config.patch_size;
  const ImageSize canvas{.width = grid.columns * side, .height = grid.rows * side};
  const RgbImage fitted = ResizeBicubic(image, FittedSize(config, image.size, canvas));
  const int left = NearestPixel((canvas.width - fitted.size.width) / 2.0);
  const int top = NearestPixel((canvas.height - fitted.size.height) / 2.0);

  ImagePatches patches{grid, std::vector<float>(3 * canvas.area(), Normalized(kBorderGrey))};
  const uint8_t* sample = fitted.values.data();
  for (int y = top; y < top + fitted.size.height; ++y) {
    for (int x = left; x < left + fitted.size.width; ++x) {
      const size_t patch = y / side * grid.columns + x / side;
      float* pixel = &patches.values[patch * config.patch_values() + y % side * side + x % side];
      for (int channel = 0; channel < 3; ++channel) pixel[channel * side * side] = Normalized(*sample++);
    }
  }
  return patches;
}

absl::StatusOr<ImagePatches> ReadPatches(const VisionConfig& config, std::string_view file) {
  ASSIGN_OR_RETURN(const RgbImage image, DecodeImage(file));
  return MakePatches(config, image);
}

}  // namespace baton
