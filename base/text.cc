#include "base/text.h"

#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "absl/strings/str_format.h"

namespace baton {
namespace {

// Consumes one character, or one maximal invalid sequence, for which it returns a negative value.
UChar32 NextCharacter(std::string_view bytes, size_t& offset) {
  UChar32 character = 0;
  // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): inside ICU's macro.
  U8_NEXT(reinterpret_cast<const uint8_t*>(bytes.data()), offset, bytes.size(), character);
  return character;
}

bool SteersTerminal(UChar32 c) {
  if (c == '\n' || c == '\t') return false;
  return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069);
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (letter != b[j - 1])});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view bytes) {
  for (size_t offset = 0; offset < bytes.size();) {
    const size_t start = offset;
    if (NextCharacter(bytes, offset) < 0) return start;
  }
  return bytes.size();
}

std::string ToValidUtf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  for (size_t offset = 0; offset < bytes.size();) {
    const size_t start = offset;
    const bool valid = NextCharacter(bytes, offset) >= 0;
    text.append(valid ? bytes.substr(start, offset - start) : "\xEF\xBF\xBD");
  }
  return text;
}

std::string EscapeForTerminal(std::string_view bytes) {
  const std::string valid = ToValidUtf8(bytes);
  std::string text;
  for (size_t offset = 0; offset < valid.size();) {
    const size_t start = offset;
    const UChar32 character = NextCharacter(valid, offset);
    if (!SteersTerminal(character)) {
      text.append(valid, start, offset - start);
    } else if (character < 0x100) {
      absl::StrAppendFormat(&text, "\\x%02x", character);
    } else {
      absl::StrAppendFormat(&text, "\\u%04x", character);
    }
  }
  return text;
}

std::string NearestWord(std::string_view word, const std::vector<std::string>& candidates) {
  constexpr size_t kLongestCompared = 256;
  word = word.substr(0, kLongestCompared);
  const auto nearest =
      std::ranges::min_element(candidates, {}, [&](const std::string& other) { return EditDistance(word, other); });
  return nearest == candidates.end() ? "" : *nearest;
}

}  // namespace baton
