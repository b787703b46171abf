// An image as the model takes it: scaled to a grid of patches whose span of tokens fits the budget.
//
// The results depend on the arguments alone, so a ledger need keep only an image's file. Stored runs then depend on
// these functions and on DecodeImage; never change what they return. Thread-safe.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/image/image.h"
#include "model/image/vision_config.h"

namespace baton {

struct ImageGrid {
  int rows = 0;
  int columns = 0;

  int size() const { return rows * columns; }
  bool operator==(const ImageGrid&) const = default;
};

// The cells that cover a grid of patches. The last row and column may be partly empty.
ImageGrid CellGrid(const VisionConfig& config, ImageGrid patches);

// The length of an image's span: a start, each row of cells and a newline after it, and an end.
int SpanTokens(const VisionConfig& config, ImageGrid patches);

// The grid of patches for an image within the limits of image.h. It is never empty, and its span has at most
// config.max_tokens tokens.
ImageGrid PlanPatchGrid(const VisionConfig& config, ImageSize size);

// The grid that ReadPatches gives, from the file's header alone, with the errors of ReadImageSize. The pixels may still
// be damaged: try DecodeImage before a file is committed to a prompt.
absl::StatusOr<ImageGrid> ReadPatchGrid(const VisionConfig& config, std::string_view file);

struct ImagePatches {
  ImageGrid grid;
  std::vector<float> values;  // [rows, columns, 3, patch_size, patch_size], from -1 to 1.
};

// Fits the image into its grid with its shape kept, centred on grey.
ImagePatches MakePatches(const VisionConfig& config, const RgbImage& image);

// DecodeImage, with its errors, then MakePatches.
absl::StatusOr<ImagePatches> ReadPatches(const VisionConfig& config, std::string_view file);

}  // namespace baton
