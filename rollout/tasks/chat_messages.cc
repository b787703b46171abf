#include "rollout/tasks/chat_messages.h"

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "rollout/tasks/fields.h"

namespace baton {
namespace {

absl::StatusOr<Role> ReadRole(const Json& message) {
  ASSIGN_OR_RETURN(const std::string name, RequiredText(message, "role"));
  if (name == "system" || name == "developer") return Role::kSystem;
  if (name == "user") return Role::kUser;
  if (name == "assistant") return Role::kAssistant;
  if (name == "tool") return Role::kTool;
  return BadInput("\"role\" must be system, user, assistant or tool, not \"", name, "\"");
}

absl::StatusOr<std::string> ReadContent(const Json& message) {
  const Json* parts = FindField(message, "content");
  if (parts == nullptr || !parts->is_array()) return OptionalText(message, "content");
  std::string content;
  for (const Json& part : *parts) {
    const Json* text = FindField(part, "text");
    if (text == nullptr) return BadInput(R"("content" may hold only parts like {"type": "text", "text": ...})");
    ASSIGN_OR_RETURN(const std::string piece, TextValue(*text, "text"));
    content += piece;
  }
  return content;
}

absl::StatusOr<ToolCall> ReadCall(const Json& call) {
  if (!call.is_object()) return WrongType("tool_calls", "a list of objects", call);
  const Json* wrapped = FindField(call, "function");
  const Json& function = wrapped != nullptr ? *wrapped : call;
  ASSIGN_OR_RETURN(std::string name, RequiredText(function, "name"));
  RETURN_IF_ERROR(RequireField(function, "arguments"));
  Json arguments = function["arguments"];
  if (arguments.is_string()) {
    ASSIGN_OR_RETURN(arguments, WithContext(ParseJson(arguments.get<std::string>()), "\"arguments\""));
  }
  if (!arguments.is_object()) return WrongType("arguments", "an object", arguments);
  return ToolCall{std::move(name), DumpJson(arguments)};
}

absl::Status AddPromptMessage(const Json& json, proto::Task& task) {
  ASSIGN_OR_RETURN(Message message, ReadChatMessage(json));
  if (message.role == Role::kTool || !message.tool_calls.empty()) {
    return BadInput("a prompt cannot hold tool calls or their results");
  }
  if (message.role == Role::kSystem && !task.earlier_messages().empty()) {
    return BadInput("only the first message may be a system message");
  }
  proto::TaskMessage& added = *task.add_earlier_messages();
  added.set_role(message.role == Role::kSystem ? proto::TaskMessage::SYSTEM
                 : message.role == Role::kUser ? proto::TaskMessage::USER
                                               : proto::TaskMessage::ASSISTANT);
  added.set_text(std::move(message.content));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Message> ReadChatMessage(const Json& json) {
  if (!json.is_object()) return BadInput("it must be an object with a role and content, not ", json.type_name());
  RETURN_IF_ERROR(CheckSpelling(json, {"role", "content", "reasoning", "reasoning_content", "tool_calls"}));
  Message message;
  ASSIGN_OR_RETURN(message.role, ReadRole(json));
  ASSIGN_OR_RETURN(message.content, ReadContent(json));
  if (message.role != Role::kAssistant) {
    RETURN_IF_ERROR(RequireField(json, "content"));
    return message;
  }
  ASSIGN_OR_RETURN(message.reasoning,
                   OptionalText(json, FindField(json, "reasoning") != nullptr ? "reasoning" : "reasoning_content"));
  const Json* calls = FindField(json, "tool_calls");
  if (calls == nullptr) return message;
  if (!calls->is_array()) return WrongType("tool_calls", "a list of objects", *calls);
  for (const Json& call : *calls) {
    ASSIGN_OR_RETURN(message.tool_calls.emplace_back(), ReadCall(call));
  }
  return message;
}

absl::Status ReadPrompt(const Json& row, proto::Task& task) {
  const Json* messages = FindField(row, "prompt");
  if (messages == nullptr || !messages->is_array()) {
    ASSIGN_OR_RETURN(*task.mutable_prompt(), RequiredText(row, "prompt"));
    return absl::OkStatus();
  }
  auto& earlier = *task.mutable_earlier_messages();
  for (const Json& json : *messages) {
    const std::string place = absl::StrCat("message ", earlier.size() + 1, " of \"prompt\"");
    RETURN_IF_ERROR(WithContext(AddPromptMessage(json, task), place));
  }
  if (earlier.empty() || earlier.rbegin()->role() != proto::TaskMessage::USER ||
      absl::StripAsciiWhitespace(earlier.rbegin()->text()).empty()) {
    return BadInput("\"prompt\" must end with a user's message that is not empty");
  }
  task.set_prompt(earlier.rbegin()->text());
  earlier.RemoveLast();
  return absl::OkStatus();
}

}  // namespace baton
