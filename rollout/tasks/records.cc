#include "rollout/tasks/records.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/json_scan.h"
#include "base/status.h"
#include "rollout/tasks/parquet.h"

namespace baton {
namespace {

constexpr char kWantedForm[] = "one JSON object a line, or one JSON array of them";

class Cursor {
 public:
  explicit Cursor(std::string_view text) : text_(text) { SkipSpace(); }

  bool done() const { return offset_ == text_.size(); }
  size_t line() const { return line_; }

  bool Consume(char c) {
    if (!rest().starts_with(c)) return false;
    Advance(1);
    SkipSpace();
    return true;
  }

  absl::StatusOr<Json> ReadObject() {
    if (done()) return BadInput("the file ends inside the array");
    if (!rest().starts_with('{')) {
      return BadInput("expected ", kWantedForm,
                      ", but found: ", rest().substr(0, std::min<size_t>(rest().find('\n'), 40)));
    }
    const std::string_view source = rest().substr(0, BracketedJsonSize(rest()));
    absl::StatusOr<Json> object = ParseJson(source.substr(0, kMaxRecordBytes));
    if (!object.ok()) return Explain(source);
    Advance(source.size());
    SkipSpace();
    return object;
  }

 private:
  std::string_view rest() const { return text_.substr(offset_); }

  void Advance(size_t size) {
    line_ += std::ranges::count(rest().substr(0, size), '\n');
    offset_ += size;
  }

  void SkipSpace() {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";  // Joining files leaves one before a later record.
    while (!done() && (absl::ascii_isspace(rest().front()) || rest().starts_with(kByteOrderMark))) {
      Advance(rest().starts_with(kByteOrderMark) ? kByteOrderMark.size() : 1);
    }
  }

  // Parses again, indented to the record's place, so that the parser's line and column are the file's.
  absl::Status Explain(std::string_view source) const {
    const size_t column = offset_ - (text_.substr(0, offset_).rfind('\n') + 1);
    const absl::Status error =
        ParseJson(absl::StrCat(std::string(line_ - 1, '\n'), std::string(column, ' '), source)).status();
    return error.ok() ? BadInput("the record is larger than the limit of ", kMaxRecordBytes, " bytes") : error;
  }

  std::string_view text_;
  size_t offset_ = 0;
  size_t line_ = 1;
};

}  // namespace

absl::StatusOr<RecordFile> ReadRecordFile(const fs::path& path, size_t limit) {
  const auto unsupported = [&](std::string_view what) {
    return BadInput(path.string(), ": ", what, " not supported; give a Parquet file, or one with ", kWantedForm);
  };
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return unsupported("folders are");
  if (IsParquet(path)) {
    ASSIGN_OR_RETURN(std::string rows, ParquetToJsonLines(path, limit, kMaxRecordFileBytes));
    return RecordFile{.name = path, .bytes = std::move(rows), .unit = "row"};
  }
  absl::StatusOr<std::string> bytes = ReadFile(path, kMaxRecordFileBytes);
  if (!bytes.ok()) return BadInput(bytes.status().message());
  if (bytes->starts_with("\x1f\x8b")) return unsupported("gzip is");
  return RecordFile{.name = path, .bytes = *std::move(bytes)};
}

absl::Status ForEachRecord(const RecordFile& file, size_t limit,
                           absl::FunctionRef<absl::Status(const Json& record, size_t line)> visit) {
  ASSIGN_OR_RETURN(const std::string text, WithContext(DecodeText(file.bytes), file.name));
  Cursor cursor(text);
  const auto place = [&] { return absl::StrCat(file.name, ": ", file.unit, " ", cursor.line()); };
  const bool array = cursor.Consume('[');
  size_t count = 0;
  while (array ? !cursor.Consume(']') : !cursor.done()) {
    if (array && count > 0 && !cursor.Consume(',') && !cursor.done())
      return BadInput(place(), ": expected \",\" or \"]\" after a record");
    const std::string start = place();
    if (array && cursor.Consume(']')) return BadInput(start, ": remove the comma after the last record");
    const size_t line = cursor.line();
    ASSIGN_OR_RETURN(const Json record, WithContext(cursor.ReadObject(), start));
    RETURN_IF_ERROR(WithContext(visit(record, line), start));
    if (++count == limit) return absl::OkStatus();
  }
  if (!cursor.done()) return BadInput(place(), ": there is more after the end of the array");
  return count > 0 ? absl::OkStatus() : BadInput(file.name, " is empty; expected ", kWantedForm);
}

}  // namespace baton
