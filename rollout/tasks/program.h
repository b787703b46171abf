#pragma once

#include <string>
#include <string_view>

namespace baton {

// The program in a `code` agent's reply: its first fenced block that is not marked as a shell session or as output,
// even if the reply ends before the fence is closed, or else the whole reply. Indentation is kept.
std::string ExtractProgram(std::string_view reply);

}  // namespace baton
