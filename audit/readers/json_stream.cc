#include "audit/readers/json_stream.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace baton::audit {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

int64_t CountLineEnds(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) ++count;
  return count;
}

}  // namespace

std::string_view JsonStream::Ahead(size_t count) {
  if (over_allowance_) return {};
  const size_t allowed = kMaxRecordBytes - std::min(dropped_, kMaxRecordBytes);
  over_allowance_ = offset_ >= allowed;
  const std::string_view held = bytes_.Fill(std::min(offset_ + count, allowed)).substr(0, allowed);
  return over_allowance_ ? std::string_view() : held.substr(offset_);
}

std::optional<char> JsonStream::Peek() {
  while (true) {
    const std::string_view text = Ahead(kByteOrderMark.size());
    if (text.empty()) return std::nullopt;
    const size_t blank = text.starts_with(kByteOrderMark)
                             ? kByteOrderMark.size()
                             : text.size() - absl::StripLeadingAsciiWhitespace(text).size();
    if (blank == 0) return text.front();
    offset_ += blank;
  }
}

bool JsonStream::Take(char c) {
  if (Peek() != c) return false;
  ++offset_;
  return true;
}

JsonPrefix JsonStream::Parse() {
  Peek();
  for (std::string_view text = Ahead(lookahead_);;) {
    JsonPrefix prefix = ParseJsonPrefix(text, LineEnds::kEndStrings);
    if (prefix.size == text.size()) {
      const size_t tried = text.size();
      text = Ahead(4 * tried);
      if (text.size() > tried) continue;
    }
    constexpr size_t kLongestLookahead = 8 << 20;
    lookahead_ = std::clamp(2 * prefix.size, lookahead_, kLongestLookahead);
    offset_ += prefix.size;
    return prefix;
  }
}

absl::StatusOr<Json> JsonStream::Value() {
  JsonPrefix prefix = Parse();
  if (prefix.error != nullptr) return SyntaxError(prefix.error);
  return std::move(prefix.value);
}

std::optional<Json> JsonStream::TryValue() {
  JsonPrefix prefix = Parse();
  if (prefix.error != nullptr) return std::nullopt;
  return std::optional<Json>(std::in_place, std::move(prefix.value));
}

absl::Status JsonStream::Expected(std::string_view what) {
  return SyntaxError(Peek() ? absl::StrCat(what, " was expected") : "it is cut short");
}

absl::Status JsonStream::SyntaxError(std::string_view cause) {
  if (Ahead(1).empty()) RETURN_IF_ERROR(TakeFailure());
  const int64_t lines = CountLineEnds(bytes_.Fill(0).substr(0, offset_));
  return BadInput("invalid JSON", lines == 0 ? "" : absl::StrCat(" at line ", line_ + lines), ": ", cause);
}

void JsonStream::Mark() {
  Peek();
  const std::string_view passed = bytes_.Fill(0).substr(0, offset_);
  const size_t last = passed.find_last_not_of(" \t");
  if (last == std::string_view::npos) {
    if (indent_) *indent_ += passed.size();
  } else if (passed[last] == '\n' || passed[last] == '\r') {
    indent_ = passed.size() - last - 1;
  } else {
    indent_.reset();
  }
  line_ += CountLineEnds(passed);
  bytes_.Drop(passed.size());
  dropped_ += passed.size();
  offset_ = 0;
}

void JsonStream::SkipToOpening(size_t indent) {
  for (offset_ = 0;;) {
    const std::string_view text = Ahead(1);
    if (text.empty()) return;
    const auto line_end = std::ranges::find_if(text, [](char c) { return c == '\n' || c == '\r'; });
    const bool starts_line = line_end != text.end();
    offset_ += line_end - text.begin();
    Mark();
    if (starts_line && indent_ == indent && (Peek() == '{' || Peek() == '[')) return;
  }
}

absl::Status JsonStream::TakeFailure() {
  if (std::exchange(failure_taken_, over_allowance_ || bytes_.ended())) return absl::OkStatus();
  if (!over_allowance_) return bytes_.status();
  return BadInput("no trajectory ends within the limit of ", kMaxRecordBytes >> 20, " MiB, so the rest is not read");
}

}  // namespace baton::audit
