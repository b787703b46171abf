#include "model/text/added_tokens.h"

#include <unicode/uchar.h>

#include "model/text/unicode.h"

namespace baton {
namespace {

// \w as Unicode Technical Standard 18 defines it.
bool IsWordCharacter(char32_t c) {
  return u_isUAlphabetic(c) || u_hasBinaryProperty(c, UCHAR_JOIN_CONTROL) ||
         (U_GET_GC_MASK(c) & (U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK)) != 0;
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(PreviousCodePoint(text, begin))) ||
         (end < text.size() && IsWordCharacter(NextCodePoint(text, end)));
}

}  // namespace

void AddedTokens::Add(std::string_view spelling, const AddedToken& token) {
  size_t node = 0;
  for (const char byte : spelling) {
    const auto [child, is_new] = children_.try_emplace({node, byte}, tokens_by_node_.size());
    if (is_new) tokens_by_node_.emplace_back();
    node = child->second;
  }
  tokens_by_node_[node] = token;
}

AddedTokens::Match AddedTokens::LongestPrefix(std::string_view text, bool find_control) const {
  Match longest;
  for (size_t size = 0, node = 0; size < text.size();) {
    const auto child = children_.find(std::pair(node, text[size++]));
    if (child == children_.end()) break;
    node = child->second;
    const std::optional<AddedToken>& token = tokens_by_node_[node];
    if (token && (find_control || !token->control)) longest = {&*token, size};
  }
  return longest;
}

void AddedTokens::Split(std::string_view text, bool find_control, absl::FunctionRef<void(std::string_view)> on_text,
                        absl::FunctionRef<void(const AddedToken&)> on_token) const {
  size_t reported = 0;
  for (size_t begin = 0; begin < text.size();) {
    const Match match = LongestPrefix(text.substr(begin), find_control);
    if (match.token == nullptr) {
      ++begin;
      continue;
    }
    const size_t end = begin + match.size;
    if (!match.token->single_word || !TouchesWord(text, begin, end)) {
      on_text(text.substr(reported, begin - reported));
      on_token(*match.token);
      reported = end;
    }
    begin = end;
  }
  on_text(text.substr(reported));
}

}  // namespace baton
