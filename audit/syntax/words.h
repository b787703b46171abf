// Short ways to compare a text with a list of words.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/ascii.h"

namespace baton::audit {

using Words = std::initializer_list<std::string_view>;

inline bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

inline bool Has(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

bool IsOneOf(std::string_view text, Words words);
bool HasAny(std::string_view text, Words parts);
bool StartsWithAny(std::string_view text, Words prefixes);
bool EndsWithAny(std::string_view text, Words suffixes);

// Whether `word` occurs with no letter, digit or underscore on either side.
bool HasWord(std::string_view text, std::string_view word);
bool HasAnyWord(std::string_view text, Words words);

// What follows the last `separator`, or all of `text`.
inline std::string_view LastPart(std::string_view text, char separator) {
  return text.substr(text.rfind(separator) + 1);
}

}  // namespace baton::audit
