#include "model/text/tool_json.h"

#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/json_scan.h"

namespace baton {
namespace {

Json ParseObject(std::string_view text) {
  absl::StatusOr<Json> json = ParseJson(text);
  CHECK(json.ok() && json->is_object()) << "not a JSON object: " << text;
  return *std::move(json);
}

}  // namespace

std::string SpacedJson(const Json& json) {
  if (!json.is_structured()) return DumpJson(json);
  std::string members;
  for (const auto& member : json.items()) {
    absl::StrAppend(&members, members.empty() ? "" : ", ", json.is_object() ? DumpJson(member.key()) + ": " : "",
                    SpacedJson(member.value()));
  }
  return json.is_object() ? absl::StrCat("{", members, "}") : absl::StrCat("[", members, "]");
}

Json FunctionJson(const Tool& tool) {
  return {{"name", tool.name}, {"description", tool.description}, {"parameters", ParseObject(tool.parameters_json)}};
}

Json ToolJson(const Tool& tool) { return {{"type", "function"}, {"function", FunctionJson(tool)}}; }

Json ArgumentsJson(const ToolCall& call) { return ParseObject(call.arguments_json); }

std::string CallJson(const ToolCall& call, std::string_view arguments_key) {
  return SpacedJson({{"name", call.name}, {std::string(arguments_key), ArgumentsJson(call)}});
}

std::optional<ToolCall> ConsumeCallJson(std::string_view& text) {
  const std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  if (!rest.starts_with('{')) return std::nullopt;
  const size_t size = BracketedJsonSize(rest);
  const Json call = ParseJson(rest.substr(0, size)).value_or(Json::object());
  const Json name = call.value("name", Json());
  Json arguments = call.value("arguments", call.value("parameters", Json()));
  if (arguments.is_string()) arguments = ParseJson(arguments.get<std::string>()).value_or(Json());
  if (!name.is_string() || !arguments.is_object()) return std::nullopt;
  text = absl::StripLeadingAsciiWhitespace(rest.substr(size));
  return ToolCall{name.get<std::string>(), DumpJson(arguments)};
}

}  // namespace baton
