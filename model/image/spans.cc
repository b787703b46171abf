#include "model/image/spans.h"

#include <algorithm>
#include <charconv>

#include "base/sha256.h"
#include "base/status.h"
#include "model/image/patches.h"

namespace baton {
namespace {

// The first position's input is the same for all images, so 62 bits come before any that differs.
int32_t MarkAt(std::string_view digest, size_t offset) {
  constexpr size_t kDigits = 8;
  const char* digits = &digest[offset * kDigits % digest.size()];
  uint32_t word = 0;
  std::from_chars(digits, digits + kDigits, word, /*base=*/16);
  return -1 - static_cast<int32_t>(word >> 1);
}

}  // namespace

absl::StatusOr<ImageSpan> MarkSpan(const VisionConfig* config, std::string_view file, int position,
                                   std::span<int32_t> tokens) {
  if (config == nullptr) return BadInput("the model has no vision tower");
  ASSIGN_OR_RETURN(const ImageGrid grid, ReadPatchGrid(*config, file));
  const int length = SpanTokens(*config, grid);
  if (position < 0 || position > std::ssize(tokens) - length ||
      std::ranges::count(tokens.subspan(position, length), config->image_token) != length) {
    return BadInput("it needs ", length, " tokens of its own with the id ", config->image_token, " from position ",
                    position);
  }
  ImageSpan span{.position = position, .length = length, .digest = Sha256Hex(file)};
  for (int i = 0; i < length; ++i) tokens[position + i] = MarkAt(span.digest, i);
  return span;
}

}  // namespace baton
