#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

// What a call does, going by the tool's name where that is known and otherwise by the names of its arguments, which are
// an object or a tool's one free-form string. Empty if the call may do something that cannot be told.
std::optional<std::vector<Action>> UnderstandCall(std::string_view tool, const Json& arguments);

// Arguments as logs hold them, which may be JSON in a string, even twice over. Empty if that JSON is broken.
std::optional<Json> DecodeArguments(std::string_view text);

}  // namespace baton::audit
