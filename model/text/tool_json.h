// Tools and calls as JSON, the way chat templates write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "model/text/message.h"

namespace baton {

// One line with a space after each "," and ":", like a template's `tojson`.
std::string SpacedJson(const Json& json);

// {"name", "description", "parameters"}, and the same inside OpenAI's {"type": "function", "function"}.
Json FunctionJson(const Tool& tool);
Json ToolJson(const Tool& tool);

Json ArgumentsJson(const ToolCall& call);

// {"name": ..., `arguments_key`: {...}}
std::string CallJson(const ToolCall& call, std::string_view arguments_key);

// Reads a call and the whitespace around it from the front of `text`, which is left alone if there is none. The
// arguments may be under "arguments" or "parameters", and may be an object or a string that holds one.
std::optional<ToolCall> ConsumeCallJson(std::string_view& text);

}  // namespace baton
