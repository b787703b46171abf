#include "rollout/episode/tools.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/own_tools.h"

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

absl::Status NoSuchTool(const proto::Task& task) {
  std::vector<std::string_view> names;
  if (!task.hide_shell()) names.emplace_back(kShellTool);
  for (const proto::TaskTool& tool : task.tools()) names.emplace_back(tool.name());
  return BadInput("There is no such tool. ", names.size() == 1 ? "The only tool is " : "The tools are ",
                  absl::StrJoin(names, ", "), ".");
}

}  // namespace

proto::Call ShellCall(const std::string& command) { return NewCall(kShellTool, {{kShellArgument, command}}); }

proto::Call WriteFileCall(const std::string& path, const std::string& content) {
  return NewCall(kWriteFileTool, {{"path", path}, {"content", content}});
}

std::optional<std::string> ShellCommandOf(const proto::Call& call) {
  return call.name() == kShellTool ? StringArgument(call, kShellArgument) : std::nullopt;
}

absl::StatusOr<proto::Command> CommandFor(const proto::Task& task, const proto::Call& call, bool from_model) {
  proto::Command command;
  if (call.name() == kWriteFileTool && !from_model) {
    *command.add_files() = NewFile(absl::StrCat(kWorkspace, "/", StringArgument(call, "path").value_or("")),
                                   StringArgument(call, "content").value_or(""));
    command.set_script(":");
    return command;
  }
  if (const auto own = std::ranges::find(task.tools(), call.name(), &proto::TaskTool::name);
      own != task.tools().end()) {
    return OwnToolCommand(*own, call);
  }
  if (call.name() != kShellTool || (from_model && task.hide_shell())) return NoSuchTool(task);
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

std::vector<Tool> DeclaredTools(const proto::Job::Agent& agent, const proto::Task& task) {
  std::vector<Tool> tools;
  if (agent.kind() != "shell" || !agent.declare_tools()) return tools;
  if (!task.hide_shell()) tools.push_back(ShellTool(agent.max_image_bytes() > 0));
  for (const proto::TaskTool& tool : task.tools()) {
    tools.push_back(
        {.name = tool.name(), .description = tool.description(), .parameters_json = tool.parameters_json()});
  }
  return tools;
}

std::vector<Message> WithSystemPrompt(const proto::Job::Agent& agent, std::vector<Message> messages) {
  if (!agent.system_prompt().empty() && messages.front().role != Role::kSystem) {
    messages.insert(messages.begin(), {.role = Role::kSystem, .content = agent.system_prompt()});
  }
  return messages;
}

std::vector<Message> OpeningMessages(const proto::Job::Agent& agent, const proto::Task& task) {
  std::vector<Message> messages;
  for (const proto::TaskMessage& earlier : task.earlier_messages()) {
    messages.push_back({.role = earlier.role() == proto::TaskMessage::SYSTEM ? Role::kSystem
                                : earlier.role() == proto::TaskMessage::USER ? Role::kUser
                                                                             : Role::kAssistant,
                        .content = earlier.text()});
  }
  messages.push_back({.content = task.prompt(), .images = task.images_size()});
  return WithSystemPrompt(agent, std::move(messages));
}

}  // namespace baton
