#include "audit/syntax/words.h"

namespace baton::audit {

bool IsOneOf(std::string_view text, Words words) { return std::ranges::find(words, text) != words.end(); }

bool HasAny(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return Has(text, part); });
}

bool StartsWithAny(std::string_view text, Words prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool EndsWithAny(std::string_view text, Words suffixes) {
  return std::ranges::any_of(suffixes, [&](std::string_view suffix) { return text.ends_with(suffix); });
}

bool HasWord(std::string_view text, std::string_view word) {
  if (word.empty()) return false;
  for (size_t at = text.find(word); at != text.npos; at = text.find(word, at + word.size())) {
    const size_t end = at + word.size();
    if ((at == 0 || !IsNameCharacter(text[at - 1])) && (end == text.size() || !IsNameCharacter(text[end]))) return true;
  }
  return false;
}

bool HasAnyWord(std::string_view text, Words words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return HasWord(text, word); });
}

}  // namespace baton::audit
