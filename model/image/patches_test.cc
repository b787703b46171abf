#include "model/image/patches.h"

#include <cmath>

#include "base/json.h"
#include "base/random.h"
#include "base/testing.h"
#include "model/config_reader.h"
#include "model/image/test_images.h"

namespace baton {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::FieldsAre;

constexpr const char* kTinyConfig = "model/testdata/tiny-v41/config.json";
constexpr VisionConfig kFlash = {.patch_size = 14, .cell_size = 3, .max_tokens = 1024, .min_pixels = 295936};

VisionConfig Tiny() { return LoadVisionConfig(kTinyConfig).value().value(); }

RgbImage White(ImageSize size) { return {size, std::vector<uint8_t>(3 * size.area(), 255)}; }

TEST(VisionConfig, ReadsEveryField) {
  EXPECT_THAT(Tiny(), FieldsAre(299, 4, 3, 32, 256, std::nullopt, 2, 32, 2, 40, 10000));
}

TEST(VisionConfig, IsAbsentFromATextModel) {
  const Json json = {{"vocab_size", 10}};
  ConfigReader root(json);
  EXPECT_FALSE(ReadVisionConfig(root));
  EXPECT_OK(root.status());
}

TEST(VisionConfig, NamesABadField) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"image_token_id": 300})", "image_token_id must be an integer from 0 to 299"},
      {R"({"vision_config": 3})", "vision_config must be an object"},
      {R"({"vision_config": {"patch_size": null}})", "vision_config.patch_size is missing"},
      {R"({"vision_config": {"max_image_tokens": 3}})", "vision_config.max_image_tokens must be"},
      {R"({"vision_config": {"max_image_tokens": 9999, "patch_size": 64}})", "allows more than 33554432 pixels"},
      {R"({"vision_config": {"max_wh_ratio": 0.5}})", "vision_config.max_wh_ratio must be"},
      {R"({"vision_config": {"num_attention_heads": 16}})", "hidden_size must be a multiple of 4 times"},
  };
  for (const auto& [change, cause] : cases) {
    Json json = ReadJsonFile(kTinyConfig).value();
    json.merge_patch(Json::parse(change));
    ConfigReader root(json);
    ReadVisionConfig(root);
    EXPECT_THAT(root.status(), IsBadInput(cause));
  }
}

// The values follow from the formulas of the published preprocessor, evaluated in Python.
TEST(PlanPatchGrid, GivesThePublishedSizes) {
  const std::tuple<ImageSize, ImageGrid, int> cases[] = {
      {{1, 1}, {39, 39}, 184},        {{640, 480}, {35, 46}, 206},     {{1920, 1080}, {69, 122}, 968},
      {{1080, 1920}, {122, 69}, 986}, {{4032, 3024}, {81, 108}, 1001}, {{1280, 20000}, {328, 21}, 882},
      {{1, 32768}, {1533, 3}, 1024},  {{32768, 1}, {3, 3063}, 1024},
  };
  for (const auto& [size, grid, tokens] : cases) {
    EXPECT_THAT(PlanPatchGrid(kFlash, size), FieldsAre(grid.rows, grid.columns));
    EXPECT_EQ(SpanTokens(kFlash, grid), tokens);
  }
}

TEST(PlanPatchGrid, IsNeverEmptyOrOverBudget) {
  uint64_t counter = 0;
  const auto up_to = [&](double most) { return static_cast<int>(std::pow(most + 1, RandomUnit(7, counter++))); };
  for (int trial = 0; trial < 200'000; ++trial) {
    VisionConfig config{.patch_size = up_to(64),
                        .cell_size = up_to(8),
                        .max_tokens = 3 + up_to(16000),
                        .min_pixels = up_to(kMaxImagePixels)};
    if (trial % 4 == 0) config.max_aspect = 0.5 + up_to(20) / 2.0;
    const int side = up_to(kMaxImageSide), other = up_to(std::min(kMaxImageSide, kMaxImagePixels / side));
    const ImageGrid grid = PlanPatchGrid(config, trial % 3 == 0 ? ImageSize{side, other} : ImageSize{other, side});
    ASSERT_TRUE(grid.rows > 0 && grid.columns > 0) << trial;
    ASSERT_LE(SpanTokens(config, grid), config.max_tokens) << trial;
  }
}

TEST(MakePatches, AgreesWithPillowToTheBit) {
  const Json expected = ParseJson(TestImage("expected.json")).value()["patches"];
  ASSERT_EQ(expected.size(), 7);
  for (const Json& image : expected) {
    EXPECT_EQ(Crc32(MakePatches(Tiny(), Pattern({image["width"], image["height"]})).values), image["crc32"]) << image;
  }
}

TEST(MakePatches, KeepsAThinImageVisible) {
  EXPECT_THAT(MakePatches(Tiny(), White({kMaxImageSide, 1})).values, Contains(1));
  EXPECT_THAT(MakePatches(Tiny(), White({1, kMaxImageSide})).values, Contains(1));
}

TEST(MakePatches, SqueezesAnImageBeyondTheWidestShape) {
  VisionConfig config = kFlash;
  config.max_aspect = 8;
  const ImagePatches patches = MakePatches(config, White({4000, 100}));
  EXPECT_THAT(patches.grid, FieldsAre(14, 110));
  EXPECT_THAT(patches.values, Each(1));
}

TEST(ReadPatches, HasTheGridThatTheHeaderPromises) {
  const std::string file = TestImage("turned6.jpg");
  ASSERT_OK_AND_ASSIGN(const ImagePatches patches, ReadPatches(Tiny(), file));
  EXPECT_THAT(patches.grid, FieldsAre(5, 4));
  EXPECT_EQ(patches.values.size(), 5 * 4 * Tiny().patch_values());
  EXPECT_THAT(ReadPatchGrid(Tiny(), file), IsOkAndHolds(patches.grid));
}

}  // namespace
}  // namespace baton
