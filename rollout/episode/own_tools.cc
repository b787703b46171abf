#include "rollout/episode/own_tools.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/json.h"
#include "base/shell_word.h"
#include "base/status.h"

namespace baton {
namespace {

bool HasSchemaType(const Json& value, const Json& type) {
  if (type == "integer") return value.is_number() && value.get<double>() == std::trunc(value.get<double>());
  // A name that JSON Schema lacks, such as "float", is no fault of the model's.
  constexpr std::array kTypes = {"string", "number", "boolean", "array", "object", "null"};
  return type == value.type_name() || std::ranges::none_of(kTypes, [&](const char* known) { return type == known; });
}

// Checks what models get wrong most, and leaves the rest of JSON Schema to the tool.
absl::Status CheckArgument(const std::string& name, const Json& value, const Json& schema) {
  if (value.is_string() && absl::StrContains(value.get_ref<const std::string&>(), '\0')) {
    return BadInput("The argument ", name, " cannot hold a NUL character.");
  }
  if (!schema.is_object()) return absl::OkStatus();
  // Iterating visits a lone string as it does a list's members.
  const Json types = schema.value("type", Json()), choices = schema.value("enum", Json());
  if (!types.empty() && std::none_of(types.begin(), types.end(), std::bind_front(HasSchemaType, value))) {
    return BadInput("The argument ", name, " must have the type ", DumpJson(types), ".");
  }
  if (!choices.empty() && std::find(choices.begin(), choices.end(), value) == choices.end()) {
    return BadInput("The argument ", name, " must be one of ", DumpJson(choices), ".");
  }
  return absl::OkStatus();
}

bool FitsVariable(std::string_view name) {
  return std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

}  // namespace

absl::StatusOr<proto::Command> OwnToolCommand(const proto::TaskTool& tool, const proto::Call& call) {
  const Json arguments = ParseJson(call.arguments_json()).value_or(nullptr);
  if (!arguments.is_object()) return BadInput("The arguments of ", tool.name(), " must be a JSON object.");
  ASSIGN_OR_RETURN(const Json schema, ParseJson(tool.parameters_json()));
  const Json required = schema.value("required", Json()), properties = schema.value("properties", Json());
  for (const Json& name : required) {
    if (!arguments.contains(name.get<std::string>())) {
      return BadInput("The ", tool.name(), " tool needs an argument named ", name.get<std::string>(), ".");
    }
  }
  std::string script;
  for (const auto& [name, property] : properties.items()) {
    const auto value = arguments.find(name);
    if (value == arguments.end()) continue;
    if (value->is_null() && std::find(required.begin(), required.end(), name) == required.end()) continue;
    RETURN_IF_ERROR(CheckArgument(name, *value, property));
    const std::string text = value->is_string() ? value->get<std::string>() : DumpJson(*value);
    if (FitsVariable(name)) absl::StrAppend(&script, "arg_", name, "=", ShellWord(text), "\n");
  }
  proto::Command command;
  command.set_script(absl::StrCat(script, "eval ", ShellWord(tool.command()), " <<<", ShellWord(DumpJson(arguments))));
  command.set_fresh_shell(true);
  return command;
}

}  // namespace baton
