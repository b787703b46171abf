#include "rollout/tasks/demonstrations.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "rollout/tasks/fields.h"
#include "rollout/tasks/records.h"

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

absl::StatusOr<Message> ReadMessage(const Json& json) {
  if (!json.is_object()) return WrongType("messages", "a list of objects", json);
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

// Checks that messages come in an order that a rollout could have had.
class TurnOrder {
 public:
  absl::Status Check(const Message& message, const Json& json) {
    const std::optional<Role> previous = std::exchange(previous_, message.role);
    if (message.role == Role::kSystem && previous) return BadInput("only the first message may be a system message");
    if (message.role == Role::kTool) return CheckResult(json);
    if (message.role == Role::kAssistant && previous.value_or(Role::kAssistant) == Role::kAssistant) {
      return BadInput("an assistant message must follow a message of another role");
    }
    calls_ = message.tool_calls.empty() ? Json::array() : json["tool_calls"];
    answered_ = 0;
    return absl::OkStatus();
  }

 private:
  absl::Status CheckResult(const Json& result) {
    if (answered_ == calls_.size()) return BadInput("this tool result answers no call");
    const Json* expected = FindField(calls_[answered_++], "id");
    const Json* given = FindField(result, "tool_call_id");
    if (expected == nullptr || given == nullptr || *expected == *given) return absl::OkStatus();
    return BadInput("tool results must come in the order of their calls; expected the one for ", DumpJson(*expected));
  }

  std::optional<Role> previous_;
  Json calls_ = Json::array();
  size_t answered_ = 0;
};

absl::StatusOr<Demonstration> ReadDemonstration(const Json& record) {
  RETURN_IF_ERROR(CheckSpelling(record, {"messages"}));
  RETURN_IF_ERROR(RequireField(record, "messages"));
  const Json& list = record["messages"];
  if (!list.is_array()) return WrongType("messages", "a list of objects", list);
  Demonstration messages;
  TurnOrder order;
  for (const Json& json : list) {
    const std::string place = absl::StrCat("message ", messages.size() + 1);
    ASSIGN_OR_RETURN(Message message, WithContext(ReadMessage(json), place));
    RETURN_IF_ERROR(WithContext(order.Check(message, json), place));
    messages.push_back(std::move(message));
  }
  if (std::ranges::count(messages, Role::kAssistant, &Message::role) == 0) {
    return BadInput("\"messages\" holds no assistant message to learn from");
  }
  return messages;
}

}  // namespace

absl::StatusOr<std::vector<Demonstration>> ReadDemonstrations(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadRecordFile(path));
  return ParseDemonstrations(bytes, path.string());
}

absl::StatusOr<std::vector<Demonstration>> ParseDemonstrations(std::string_view text, std::string_view source_name) {
  std::vector<Demonstration> demonstrations;
  RETURN_IF_ERROR(
      ForEachRecord(text, source_name, /*limit=*/0, [&](const Json& record, size_t /*line*/) -> absl::Status {
        ASSIGN_OR_RETURN(demonstrations.emplace_back(), ReadDemonstration(record));
        return absl::OkStatus();
      }));
  return demonstrations;
}

}  // namespace baton
