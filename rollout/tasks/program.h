#pragma once

#include <string>
#include <string_view>

namespace baton {

// The program in a `code` agent's reply: its first fenced block, even if the reply ends before the fence is closed, or
// else its bare text. Blocks marked as shell or as output count only when there is no other. Indentation is kept.
std::string ExtractProgram(std::string_view reply);

}  // namespace baton
