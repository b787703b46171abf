// The `script` agent's file: lines of {"task": ID, "commands": [...]}, with an optional "answer".
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

struct Script {
  std::vector<std::string> commands;
  std::string answer;  // The agent's last message.
};

using ScriptsByTask = std::map<std::string, Script>;

// Every failure is InvalidArgument and names the source, the line and the cause.
absl::StatusOr<ScriptsByTask> ReadScripts(const std::filesystem::path& path);
absl::StatusOr<ScriptsByTask> ParseScripts(std::string_view text, std::string_view source_name);

}  // namespace baton
