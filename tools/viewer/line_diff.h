#pragma once

#include <string>
#include <string_view>

namespace baton::viewer {

// The hunks of a unified diff, with three lines of context, as `patch` takes them. It is a shortest one if that has at
// most 2,000 changed lines. Otherwise all is replaced but the lines that both texts start and end with.
std::string UnifiedDiff(std::string_view before, std::string_view after);

}  // namespace baton::viewer
