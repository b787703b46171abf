// Characters of valid UTF-8 text.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace baton {

// Returns the character at `offset` and moves past it.
char32_t NextCodePoint(std::string_view text, size_t& offset);

// Returns the character that ends at `offset` and moves to its start.
char32_t PreviousCodePoint(std::string_view text, size_t& offset);

// These remove characters with Unicode's White_Space property.
std::string_view TrimLeft(std::string_view text);
std::string_view TrimRight(std::string_view text);

enum class Normalization { kNfc, kNfd, kNfkc, kNfkd, kLowercase };

// As the `tokenizers` library does it.
std::string Normalize(std::string_view text, Normalization form);

}  // namespace baton
