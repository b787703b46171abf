// Byte-level BPE, read from a `tokenizer.json`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace baton {

// A stretch of a transcript. Control tokens are recognised only inside `markup`.
struct TextPart {
  std::string text;
  bool markup = false;
};

// Immutable, thread-safe and cheap to copy.
//
// A control token is any added token that is not just whitespace, marked special or not: Qwen's <tool_call> is one.
// Encoding never adds BOS or EOS, and reads invalid UTF-8 as U+FFFD.
class Tokenizer {
 public:
  // `path` is a tokenizer.json or a folder that holds one. InvalidArgument names any part that we do not support.
  static absl::StatusOr<Tokenizer> Load(const std::filesystem::path& path);
  static absl::StatusOr<Tokenizer> FromJson(std::string_view json);

  // For trusted text. Gives the ids of the `tokenizers` library with add_special_tokens=False.
  std::vector<int32_t> EncodeWithSpecialTokens(std::string_view text) const;

  // For text from tasks and tools: never yields a control token.
  std::vector<int32_t> EncodePlain(std::string_view text) const;

  // Encodes the parts as one text, so that ordinary tokens may span their borders.
  std::vector<int32_t> EncodeParts(absl::Span<const TextPart> parts) const;

  // The tokens' bytes, control tokens included. They need not be valid UTF-8: see ToValidUtf8.
  std::string Decode(absl::Span<const int32_t> ids) const;

  // One more than the largest id. A model's embedding may have more rows.
  int32_t size() const;

  // Both are empty for an id that has no token.
  std::string_view Bytes(int32_t id) const;
  std::string_view Spelling(int32_t id) const;  // As tokenizer.json writes it: "Ġthe" for " the".

  // The id of the token with this spelling, such as "<|im_end|>".
  std::optional<int32_t> Find(std::string_view spelling) const;

  bool IsControl(int32_t id) const;

  // The token that the file's post-processor would put before a text, as Llama's does.
  std::optional<int32_t> bos() const;

 private:
  struct Tables;
  explicit Tokenizer(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}

  std::shared_ptr<const Tables> tables_;
};

}  // namespace baton
