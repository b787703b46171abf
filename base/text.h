// Text that comes from users, models and sandboxes.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// The length of the longest prefix that is valid UTF-8.
size_t ValidUtf8Prefix(std::string_view bytes);

// Replaces each maximal invalid sequence with U+FFFD, as Python and Rust do.
std::string ToValidUtf8(std::string_view bytes);

// Spells out control and bidirectional-override characters ("\x1b"), so that text cannot steer a terminal.
// Newlines and tabs are kept.
std::string EscapeForTerminal(std::string_view bytes);

// The candidate with the smallest edit distance to `word`, for "did you mean". Empty if there are none.
std::string NearestWord(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace baton
