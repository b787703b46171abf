// Options and operands of a command line.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "audit/syntax/shell.h"
#include "audit/syntax/words.h"

namespace baton::audit {

using WordSpan = std::span<const ShellWord>;

// The words that are neither options nor the values of the options in `valued`.
inline std::vector<std::string> Operands(WordSpan words, Words valued = {}) {
  std::vector<std::string> operands;
  for (size_t i = 0; i < words.size(); ++i) {
    if (IsOneOf(words[i].text, valued)) {
      ++i;
    } else if (!words[i].text.starts_with('-')) {
      operands.push_back(words[i].text);
    }
  }
  return operands;
}

inline bool HasOption(WordSpan words, std::string_view letters, std::string_view long_name = "--\n") {
  return std::ranges::any_of(words, [&](const ShellWord& word) {
    if (word.text.starts_with("--")) return word.text.starts_with(long_name);
    return word.text.starts_with('-') && word.text.find_first_of(letters) != word.text.npos;
  });
}

}  // namespace baton::audit
