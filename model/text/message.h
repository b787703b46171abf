// The parts of a conversation, apart from any model's way of writing them.
#pragma once

#include <string>
#include <vector>

namespace baton {

struct Tool {
  std::string name;
  std::string description;
  std::string parameters_json;  // A JSON Schema object.
};

struct ToolCall {
  std::string name;
  std::string arguments_json;  // A JSON object.

  bool operator==(const ToolCall&) const = default;
};

enum class Role { kSystem, kUser, kAssistant, kTool };

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::string reasoning;             // Assistant only.
  std::vector<ToolCall> tool_calls;  // Assistant only.
  int images = 0;                    // That come before the content. User and tool only.

  bool operator==(const Message&) const = default;
};

}  // namespace baton
