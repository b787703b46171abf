#include "sandbox/guest/harness/request_reader.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "sandbox/guest/protocol.h"

namespace baton::guest {
namespace {

std::string LowerCaseWord(std::string_view text) {
  const size_t first = std::min(text.find_first_not_of(" \t"), text.size());
  std::string word(text.substr(first, text.find_last_not_of(" \t") + 1 - first));
  for (char& c : word) c = static_cast<char>(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
  return word;
}

// A number too large to hold counts as the largest.
std::optional<size_t> ParseByteCount(std::string_view digits, int base) {
  size_t count = std::numeric_limits<size_t>::max();
  const char* end = digits.data() + digits.size();
  if (digits.empty() || std::from_chars(&digits.front(), end, count, base).ptr != end) return std::nullopt;
  return count;
}

}  // namespace

RequestReader::State RequestReader::Add(std::string_view bytes) {
  while (state_ == State::kIncomplete && !bytes.empty()) {
    if (part_ == Part::kBody || part_ == Part::kChunk) {
      const std::string_view piece = bytes.substr(0, bytes_left_);
      request_.body += piece;
      bytes.remove_prefix(piece.size());
      bytes_left_ -= piece.size();
      if (bytes_left_ == 0 && std::exchange(part_, Part::kChunkEnd) == Part::kBody) state_ = State::kComplete;
      continue;
    }
    const size_t end = bytes.find('\n');
    line_ += bytes.substr(0, end);
    if (line_.size() > kMaxHttpLineBytes) return state_ = State::kMalformed;
    if (end == std::string_view::npos) break;
    bytes.remove_prefix(end + 1);
    if (line_.ends_with('\r')) line_.pop_back();
    state_ = ReadLine(std::exchange(line_, {}));
  }
  return state_;
}

RequestReader::State RequestReader::ReadLine(std::string_view line) {
  switch (part_) {
    case Part::kRequestLine:
      return line.empty() ? State::kIncomplete : ReadRequestLine(line);
    case Part::kHeaders:
      return line.empty() ? BeginBody() : ReadHeader(line);
    case Part::kChunkSize:
      return ReadChunkSize(line);
    case Part::kTrailers:
      return line.empty() ? State::kComplete : State::kIncomplete;
    default:
      part_ = Part::kChunkSize;
      return line.empty() ? State::kIncomplete : State::kMalformed;
  }
}

RequestReader::State RequestReader::ReadRequestLine(std::string_view line) {
  const size_t first = line.find(' ');
  const size_t last = line.rfind(' ');
  if (first == last || !line.substr(last + 1).starts_with("HTTP/1.")) return State::kMalformed;
  request_.method = line.substr(0, first);
  request_.target = line.substr(first + 1, last - first - 1);
  part_ = Part::kHeaders;
  return State::kIncomplete;
}

RequestReader::State RequestReader::ReadHeader(std::string_view line) {
  const size_t colon = line.find(':');
  if (colon == std::string_view::npos) return State::kMalformed;
  const std::string name = LowerCaseWord(line.substr(0, colon));
  const std::string value = LowerCaseWord(line.substr(colon + 1));
  if (name == "content-length") {
    length_ = ParseByteCount(value, 10);
    if (!length_) return State::kMalformed;
  } else if (name == "transfer-encoding") {
    chunked_ = value == "chunked";
    if (!chunked_) return State::kMalformed;
  } else if (name == "expect") {
    expects_continue_ = value == "100-continue";
  }
  return State::kIncomplete;
}

RequestReader::State RequestReader::BeginBody() {
  part_ = chunked_ ? Part::kChunkSize : Part::kBody;
  if (chunked_) return State::kIncomplete;
  bytes_left_ = length_.value_or(0);
  if (bytes_left_ > kMaxHttpBodyBytes) return State::kTooLarge;
  return bytes_left_ == 0 ? State::kComplete : State::kIncomplete;
}

RequestReader::State RequestReader::ReadChunkSize(std::string_view line) {
  const std::optional<size_t> size = ParseByteCount(LowerCaseWord(line.substr(0, line.find(';'))), 16);
  if (!size) return State::kMalformed;
  if (*size > kMaxHttpBodyBytes - request_.body.size()) return State::kTooLarge;
  bytes_left_ = *size;
  part_ = *size == 0 ? Part::kTrailers : Part::kChunk;
  return State::kIncomplete;
}

}  // namespace baton::guest
