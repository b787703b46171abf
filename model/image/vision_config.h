// What a config.json says about images: `vision_config` and `image_token_id`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"

namespace baton {

class ConfigReader;

struct VisionConfig {
  int32_t image_token = 0;  // The id at every position of an image's span, delimiters included. In the vocabulary.

  int patch_size = 0;  // Pixels along a patch's side.
  int cell_size = 0;   // Patches along a cell's side. Each cell becomes one token.
  int max_tokens = 0;  // Of a span.
  int min_pixels = 0;  // A smaller image is enlarged.
  // An image at least this many times as wide as high is squeezed to that shape, and gets no border.
  std::optional<double> max_aspect;

  int layers = 0;
  int hidden_size = 0;
  int heads = 0;  // Their width is a multiple of 4.
  int intermediate_size = 0;
  double rope_theta = 0;

  int patch_values() const { return 3 * patch_size * patch_size; }
};

// `root` reads the whole config.json, and keeps any error. None if the model takes no images.
std::optional<VisionConfig> ReadVisionConfig(ConfigReader& root);

// The same from a file, for a program that loads no model. BadInput names the file and the field.
absl::StatusOr<std::optional<VisionConfig>> LoadVisionConfig(const std::filesystem::path& config_file);

}  // namespace baton
