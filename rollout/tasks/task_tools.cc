#include "rollout/tasks/task_tools.h"

#include <set>

#include "base/status.h"
#include "model/text/chat_format.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

constexpr size_t kMaxTools = 128;

// A data frame gives each schema the properties of all the others, as nulls.
Json WithoutNulls(const Json& value) {
  if (!value.is_object()) return value;
  Json kept = Json::object();
  for (const auto& [name, member] : value.items()) {
    if (!member.is_null()) kept[name] = WithoutNulls(member);
  }
  return kept;
}

absl::StatusOr<Json> ReadParameters(const Json& function) {
  const Json* given = FindField(function, "parameters");
  if (given == nullptr) return Json{{"type", "object"}, {"properties", Json::object()}};
  Json schema = WithoutNulls(*given);
  if (schema.is_string()) {
    ASSIGN_OR_RETURN(schema, WithContext(ParseJson(schema.get<std::string>()), "\"parameters\""));
  }
  if (!schema.is_object() || schema.value("type", Json()) != "object") {
    return BadInput(R"("parameters" must be a JSON Schema like {"type": "object", "properties": {...}})");
  }
  if (const Json* properties = FindField(schema, "properties"); properties != nullptr && !properties->is_object()) {
    return WrongType("properties", "an object", *properties);
  }
  RETURN_IF_ERROR(TextList(schema, "required").status());
  return schema;
}

absl::Status ReadTool(const Json& entry, proto::TaskTool& tool) {
  RETURN_IF_ERROR(CheckSpelling(entry, {"name", "description", "parameters", "command", "function"}));
  const Json* wrapped = FindField(entry, "function");
  const Json& function = wrapped != nullptr ? *wrapped : entry;
  ASSIGN_OR_RETURN(*tool.mutable_name(), RequiredName(function, "name"));
  if (tool.name() == kShellTool) return BadInput("the name \"", kShellTool, "\" is the shell's");
  ASSIGN_OR_RETURN(*tool.mutable_description(), OptionalText(function, "description"));
  ASSIGN_OR_RETURN(const Json parameters, ReadParameters(function));
  tool.set_parameters_json(DumpJson(parameters));
  ASSIGN_OR_RETURN(*tool.mutable_command(), RequiredText(entry, "command"));
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadTools(const Json& row, proto::Task& task) {
  std::set<std::string> names;
  RETURN_IF_ERROR(ForEachObject(row, "tools", kMaxTools, [&](const Json& entry) {
    proto::TaskTool& tool = *task.add_tools();
    RETURN_IF_ERROR(ReadTool(entry, tool));
    return names.insert(tool.name()).second ? absl::OkStatus() : BadInput("a second tool named \"", tool.name(), "\"");
  }));
  ASSIGN_OR_RETURN(const bool shell, OptionalFlag(row, "shell", true));
  if (!shell && task.tools().empty()) {
    return BadInput(R"("shell" is false, but there are no "tools"; for no tool at all, set agent.kind = "reply")");
  }
  task.set_hide_shell(!shell);
  return absl::OkStatus();
}

}  // namespace baton
