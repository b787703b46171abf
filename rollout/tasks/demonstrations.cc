#include "rollout/tasks/demonstrations.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/status.h"
#include "rollout/tasks/chat_messages.h"
#include "rollout/tasks/fields.h"
#include "rollout/tasks/records.h"

namespace baton {
namespace {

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
    ASSIGN_OR_RETURN(Message message, WithContext(ReadChatMessage(json), place));
    RETURN_IF_ERROR(WithContext(order.Check(message, json), place));
    messages.push_back(std::move(message));
  }
  if (std::ranges::count(messages, Role::kAssistant, &Message::role) == 0) {
    return BadInput("\"messages\" holds no assistant message to learn from");
  }
  return messages;
}

absl::StatusOr<std::vector<Demonstration>> DemonstrationsOf(const RecordFile& file) {
  std::vector<Demonstration> demonstrations;
  RETURN_IF_ERROR(ForEachRecord(file, /*limit=*/0, [&](const Json& record, size_t /*line*/) -> absl::Status {
    ASSIGN_OR_RETURN(demonstrations.emplace_back(), ReadDemonstration(record));
    return absl::OkStatus();
  }));
  return demonstrations;
}

}  // namespace

absl::StatusOr<std::vector<Demonstration>> ReadDemonstrations(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const RecordFile file, ReadRecordFile(path));
  return DemonstrationsOf(file);
}

absl::StatusOr<std::vector<Demonstration>> ParseDemonstrations(std::string_view text, std::string_view source_name) {
  return DemonstrationsOf({.name = std::string(source_name), .bytes = std::string(text)});
}

}  // namespace baton
