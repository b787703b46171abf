// Where an image stands in a sequence of tokens.
//
// In a prompt and in the ledger, every position of a span has the token VisionConfig::image_token. Before a model sees
// them they are marked: replaced by negative tokens that spell the file's hash. Whatever compares or hashes tokens then
// tells images apart, and an image_token that is left over, such as a sampled one, is ordinary text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/image/vision_config.h"

namespace baton {

struct ImageSpan {
  int position = 0;
  int length = 0;
  std::string digest;  // The SHA-256 of the file, in hex.

  int end() const { return position + length; }
};

// Marks the span of `file` that starts at `position`. `config` is null if the model takes no images. That is BadInput,
// as are a header that ReadImageSize refuses and a span whose tokens are not all there or are marked already.
absl::StatusOr<ImageSpan> MarkSpan(const VisionConfig* config, std::string_view file, int position,
                                   std::span<int32_t> tokens);

}  // namespace baton
