#include "model/image/vision_config.h"

#include "base/json.h"
#include "base/status.h"
#include "model/config_reader.h"
#include "model/image/image.h"

namespace baton {
namespace {

constexpr int kMaxPatchSize = 64;
constexpr int kMaxCellSize = 8;
constexpr int kLeastSpanTokens = 4;  // The start, one cell, its newline and the end.
constexpr int kMostSpanTokens = 1 << 14;

}  // namespace

std::optional<VisionConfig> ReadVisionConfig(ConfigReader& root) {
  if (!root.Has("vision_config") || root.String("model_type") != "deepseek_v41") return std::nullopt;
  ConfigReader text = root.Has("text_config") ? root.Section("text_config") : root;
  ConfigReader vision = root.Section("vision_config");
  VisionConfig config;
  config.image_token = root.Int("image_token_id", 0, text.Int("vocab_size", 1, kMaxVocabulary) - 1);

  config.patch_size = vision.Int("patch_size", 1, kMaxPatchSize);
  config.cell_size = vision.Int("downsample_ratio", 1, kMaxCellSize);
  config.max_tokens = vision.Int("max_image_tokens", kLeastSpanTokens, kMostSpanTokens);
  config.min_pixels = vision.Int("min_pixels", 0, kMaxImagePixels);
  if (vision.Has("max_wh_ratio")) config.max_aspect = vision.Number("max_wh_ratio", 1);
  const int64_t cell_side = config.patch_size * config.cell_size;
  vision.Require(config.max_tokens * cell_side * cell_side <= kMaxImagePixels, "max_image_tokens",
                 absl::StrCat("allows more than ", kMaxImagePixels, " pixels"));

  config.layers = vision.Int("num_hidden_layers", 1, kMaxLayers);
  config.hidden_size = vision.Int("hidden_size", 1, kMaxWidth);
  config.heads = vision.Int("num_attention_heads", 1, kMaxHeads);
  config.intermediate_size = vision.Int("intermediate_size", 1, kMaxWidth);
  config.rope_theta = vision.Number("rope_theta", 1);
  vision.Require(config.hidden_size % (4 * config.heads) == 0, "hidden_size",
                 "must be a multiple of 4 times num_attention_heads");
  return config;
}

absl::StatusOr<std::optional<VisionConfig>> LoadVisionConfig(const std::filesystem::path& config_file) {
  ASSIGN_OR_RETURN(const Json json, ReadJsonFile(config_file));
  ConfigReader root(json);
  const std::optional<VisionConfig> config = ReadVisionConfig(root);
  RETURN_IF_ERROR(WithContext(root.status(), config_file.string()));
  return config;
}

}  // namespace baton
