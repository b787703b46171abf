#include "rollout/episode/tools.h"

#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/episode/file_changes.h"

namespace baton {
namespace {

constexpr char kWriteFileTool[] = "write_file";

proto::Call NewCall(std::string_view name, const Json& arguments) {
  proto::Call call;
  call.set_name(name);
  call.set_arguments_json(DumpJson(arguments));
  return call;
}

std::optional<std::string> StringArgument(const proto::Call& call, const char* name) {
  const absl::StatusOr<Json> arguments = ParseJson(call.arguments_json());
  if (!arguments.ok() || !arguments->contains(name) || !(*arguments)[name].is_string()) return std::nullopt;
  return (*arguments)[name].get<std::string>();
}

Tool ShellTool(bool shows_images) {
  const Json command = {{"type", "string"}, {"description", "The command to run."}};
  const Json parameters = {
      {"type", "object"}, {"properties", {{kShellArgument, command}}}, {"required", Json::array({kShellArgument})}};
  return {.name = kShellTool,
          .description = absl::StrCat(
              "Runs a command in a bash shell, which keeps its directory and variables between calls.",
              shows_images ? " To look at a PNG or JPEG file, print it and nothing else: cat plot.png" : ""),
          .parameters_json = DumpJson(parameters)};
}

}  // namespace

proto::Call ShellCall(const std::string& command) { return NewCall(kShellTool, {{kShellArgument, command}}); }

proto::Call WriteFileCall(const std::string& path, const std::string& content) {
  return NewCall(kWriteFileTool, {{"path", path}, {"content", content}});
}

std::optional<std::string> ShellCommandOf(const proto::Call& call) {
  return call.name() == kShellTool ? StringArgument(call, kShellArgument) : std::nullopt;
}

absl::StatusOr<proto::Command> CommandFor(const proto::Call& call, bool from_model) {
  proto::Command command;
  if (call.name() == kWriteFileTool && !from_model) {
    *command.add_files() = NewFile(absl::StrCat(kWorkspace, "/", StringArgument(call, "path").value_or("")),
                                   StringArgument(call, "content").value_or(""));
    command.set_script(":");
    return command;
  }
  if (call.name() != kShellTool) return BadInput("There is no such tool. The only tool is ", kShellTool, ".");
  const std::optional<std::string> script = ShellCommandOf(call);
  if (!script) return BadInput("The ", kShellTool, " tool needs a string argument named ", kShellArgument, ".");
  if (script->find('\0') != std::string::npos) return BadInput("A command cannot hold a NUL character.");
  command.set_script(*script);
  return command;
}

std::string DescribeResult(const proto::ExecResult& result) {
  std::string text = ToValidUtf8(result.output());
  if (text.ends_with('\n')) text.pop_back();
  const auto add_note = [&](std::string_view note) { absl::StrAppend(&text, text.empty() ? "[" : "\n[", note, "]"); };
  if (result.timed_out()) {
    add_note("timed out");
  } else if (result.out_of_memory()) {
    add_note("out of memory");
  } else if (result.exit_code() != 0) {
    add_note(absl::StrCat("exit code ", result.exit_code()));
  }
  return text;
}

std::vector<int32_t> PromptTokens(const ChatFormat& format, const proto::Job::Agent& agent,
                                  std::vector<Message> messages) {
  if (!agent.system_prompt().empty() && messages.front().role != Role::kSystem) {
    messages.insert(messages.begin(), {.role = Role::kSystem, .content = agent.system_prompt()});
  }
  std::vector<Tool> tools;
  if (agent.kind() == "shell" && agent.declare_tools()) tools.push_back(ShellTool(agent.max_image_bytes() > 0));
  return format.Prompt(messages, tools);
}

}  // namespace baton
