// JSON as Python and models write it. base/json.h refuses NaN and lone surrogates, which are common in logs, cannot
// stop at the end of a value, and would take most of an audit's time.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace baton::audit {

// Bounds the memory of one parsed value, which can be twenty times its text.
inline constexpr size_t kMaxJsonValues = 20'000'000;

struct JsonPrefix {
  Json value;
  size_t size = 0;              // Of the text that was read, up to the error if there is one.
  const char* error = nullptr;  // Why there is no value.
};

enum class LineEnds { kEndStrings, kAllowedInStrings };

// The value that `text` starts with. NaN and the infinities become null, lone surrogates and invalid UTF-8 become
// U+FFFD, and a trailing comma is allowed. If `size` is all of `text`, more text might change the result.
JsonPrefix ParseJsonPrefix(std::string_view text, LineEnds line_ends = LineEnds::kAllowedInStrings);

// Empty unless all of `text` is one value.
std::optional<Json> ParseLooseJson(std::string_view text);

using JsonMembers = std::vector<std::pair<std::string, Json>>;

// Moves the members from `first` on into an object. Adding them to one in turn would copy the earlier ones.
Json TakeObject(JsonMembers& members, size_t first = 0);

}  // namespace baton::audit
