#pragma once

#include <cstddef>
#include <string_view>

namespace baton {

// The size of the JSON object or array that `text` starts with, going by brackets and strings alone: ParseJson judges
// the rest. All of `text` if it is never closed.
inline size_t BracketedJsonSize(std::string_view text) {
  size_t depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      i += c == '\\';
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if ((c == ']' || c == '}') && depth-- <= 1) {
      return i + 1;
    }
  }
  return text.size();
}

}  // namespace baton
