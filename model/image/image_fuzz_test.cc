// Any bytes as an image file, from its header to its patches.
#include <algorithm>

#include "absl/log/check.h"
#include "model/image/decode.h"
#include "model/image/patches.h"
#include "model/image/test_images.h"
#include "tools/fuzz/fuzz.h"

namespace baton {
namespace {

constexpr VisionConfig kFuzzedConfig = {.patch_size = 2, .cell_size = 3, .max_tokens = 12, .min_pixels = 64};
constexpr size_t kMostFuzzedPixels = 1 << 14;

// Otherwise nearly every change to a PNG would end at a checksum.
std::string WithRightChecksums(std::string file) {
  if (!file.starts_with("\x89PNG")) return file;
  for (size_t start = 8; start + 12 <= file.size();) {
    size_t length = 0;
    for (size_t i = 0; i < 4; ++i) length = length << 8 | static_cast<uint8_t>(file[start + i]);
    if (start + 12 + length > file.size()) break;
    file.replace(start, 12 + length, PngChunk(file.substr(start + 4, 4), file.substr(start + 8, length)));
    start += 12 + length;
  }
  return file;
}

void TryFile(std::string_view file) {
  const absl::StatusOr<ImageSize> size = ReadImageSize(file);
  if (size.ok() && size->area() > kMostFuzzedPixels) return;
  const absl::StatusOr<RgbImage> image = DecodeImage(file);
  if (!image.ok()) {
    CHECK(absl::IsInvalidArgument(image.status()));
    return;
  }
  CHECK(size.ok() && *size == image->size);
  CHECK_EQ(image->values.size(), 3 * size->area());
  CHECK(DecodeImage(file)->values == image->values);
  const ImagePatches patches = MakePatches(kFuzzedConfig, *image);
  CHECK(patches.grid == *ReadPatchGrid(kFuzzedConfig, file));
  CHECK_LE(SpanTokens(kFuzzedConfig, patches.grid), kFuzzedConfig.max_tokens);
}

}  // namespace
}  // namespace baton

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  baton::TryFile(baton::WithRightChecksums({reinterpret_cast<const char*>(data), size}));
  return 0;
}

std::vector<std::string> FuzzSeeds() {
  std::vector<std::string> seeds;
  for (const auto& entry : std::filesystem::directory_iterator(baton::kTestImages)) {
    if (entry.path().extension() != ".json") seeds.push_back(baton::TestImage(entry.path().filename()));
  }
  std::ranges::sort(seeds);
  return seeds;
}
