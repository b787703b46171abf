// Other tools' logs, as trajectories. docs/log-formats.md describes the formats, which are recognised by content.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "audit/trajectory.h"

namespace baton::audit {

// Called on the thread that calls ReadLogs. Any may be empty.
struct LogVisitor {
  std::function<void(Trajectory)> on_trajectory;
  // The message names the place and the cause. Reading goes on with the next line, sample or file.
  std::function<void(const std::string& file, const std::string& message)> on_error;
  // A file in a folder that is plainly no log. Named directly, such a file is an error, as a broken or empty .json,
  // .jsonl, .gz or .eval always is.
  std::function<void(const std::string& file, const std::string& reason)> on_skipped;
  // Asked of every folder, the argument too. True: the caller handles it, and it is not entered.
  std::function<bool(const std::filesystem::path& folder)> takes_folder;
};

// Reads a file, a pipe, or a folder's regular files in sorted order, entering no folder twice. It holds one record at a
// time, except of a pickle.
void ReadLogs(const std::filesystem::path& file_or_folder, const LogVisitor& visitor);

// What a call does. Empty if it does nothing that matters, or cannot be understood.
std::vector<Action> ActionsOf(std::string_view tool, std::string_view arguments_json);

}  // namespace baton::audit
