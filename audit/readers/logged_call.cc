#include "audit/readers/logged_call.h"

#include "audit/readers/fields.h"
#include "audit/readers/loose_json.h"

namespace baton::audit {

LoggedCall BrokenCall(std::string_view tool, std::string_view text) {
  return {.tool = std::string(tool), .arguments = text, .broken = true};
}

LoggedCall CallFromJson(const Json& call) {
  if (call.is_string()) {
    const std::optional<Json> parsed = ParseLooseJson(TextOf(call));
    return parsed && parsed->is_object() ? CallFromJson(*parsed) : BrokenCall("", TextOf(call));
  }
  const Json& inner = FirstField(call, {"function", "tool_call", "custom", "functionCall"});
  LoggedCall result;
  if (inner.is_object()) {
    result = CallFromJson(inner);
  } else {
    result.tool = TextOf(FirstString(call, {"name", "function_name", "function", "tool", "tool_name"}));
    result.arguments = FirstField(call, {"arguments", "input", "parameters", "args", "action"});
    // OpenAI's built-in tools have a type and no name.
    const std::string_view type = TextOf(Field(call, "type"));
    if (result.tool.empty() && type.ends_with("_call") && !result.arguments.is_null()) result.tool = type;
    if (result.tool.empty()) return BrokenCall("", DumpJson(call));
    if (result.arguments.is_null()) result.arguments = call;  // They may stand beside the name.
    result.broken = Field(call, "parse_error").is_string();
  }
  if (std::string id = NameOf(FirstField(call, {"tool_call_id", "call_id", "id"})); !id.empty())
    result.id = std::move(id);
  return result;
}

}  // namespace baton::audit
