// A cursor in a stream of JSON text, which can go back to its last mark.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "audit/readers/bytes.h"
#include "audit/readers/loose_json.h"

namespace baton::audit {

inline constexpr size_t kMaxRecordBytes = size_t{256} << 20;

class JsonStream {
 public:
  explicit JsonStream(Bytes& bytes) : bytes_(bytes) {}

  // The next character that is not white space or a byte-order mark. Empty at the end.
  std::optional<char> Peek();
  bool Take(char c);
  absl::StatusOr<Json> Value();
  // Leaves the reason for a failure to a later call of Value.
  std::optional<Json> TryValue();

  // The error for what comes next, which is not `what`.
  absl::Status Expected(std::string_view what);

  // Forgets all that precedes the next character.
  void Mark();
  int64_t marked_line() const { return line_; }
  // Empty unless the mark is the first thing on its line.
  std::optional<size_t> marked_indent() const { return indent_; }

  // Relative to the mark.
  size_t offset() const { return offset_; }
  void Seek(size_t offset) { offset_ = offset; }

  // Moves to the first line after the mark that opens an object or an array at `indent`, or to the end.
  void SkipToOpening(size_t indent);

  // The stream ends once kMaxRecordBytes have passed since this was last called, which stops a decompression bomb.
  void RenewAllowance() { dropped_ = 0; }

  // What ended the stream early, unless that has already been returned as an error.
  absl::Status TakeFailure();

 private:
  // From the cursor on: at least `count` bytes unless the stream ends first.
  std::string_view Ahead(size_t count);
  // Moves past the value, or to its error.
  JsonPrefix Parse();
  absl::Status SyntaxError(std::string_view cause);

  Bytes& bytes_;
  size_t offset_ = 0;
  size_t dropped_ = 0;
  size_t lookahead_ = 32 << 10;  // Grows with the values, so that few are parsed twice.
  int64_t line_ = 1;
  std::optional<size_t> indent_ = 0;
  bool over_allowance_ = false;
  bool failure_taken_ = false;
};

}  // namespace baton::audit
