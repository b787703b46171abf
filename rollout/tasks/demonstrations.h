// Conversations for supervised training: lines of {"messages": [...]} in OpenAI's chat format.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/text/message.h"

namespace baton {

// Holds an assistant message, but neither starts with one nor has two in a row. Only the first message may be a system
// message, and tool results follow the message that called for them.
using Demonstration = std::vector<Message>;

// Every failure is InvalidArgument and names the source, the line and the cause.
absl::StatusOr<std::vector<Demonstration>> ReadDemonstrations(const std::filesystem::path& path);
absl::StatusOr<std::vector<Demonstration>> ParseDemonstrations(std::string_view text, std::string_view source_name);

}  // namespace baton
