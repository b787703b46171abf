#include "rollout/tasks/scripts.h"

#include "base/status.h"
#include "rollout/tasks/fields.h"
#include "rollout/tasks/records.h"

namespace baton {
namespace {

absl::StatusOr<ScriptsByTask> ScriptsOf(const RecordFile& file) {
  ScriptsByTask scripts;
  RETURN_IF_ERROR(ForEachRecord(file, /*limit=*/0, [&](const Json& record, size_t /*line*/) -> absl::Status {
    RETURN_IF_ERROR(CheckSpelling(record, {"task", "commands", "answer"}));
    ASSIGN_OR_RETURN(const std::string task, RequiredId(record, "task"));
    Script script;
    ASSIGN_OR_RETURN(script.answer, OptionalText(record, "answer"));
    if (script.answer.empty()) RETURN_IF_ERROR(RequireField(record, "commands"));
    ASSIGN_OR_RETURN(script.commands, TextList(record, "commands"));
    if (!scripts.emplace(task, std::move(script)).second) return BadInput("a second script for task \"", task, "\"");
    return absl::OkStatus();
  }));
  return scripts;
}

}  // namespace

absl::StatusOr<ScriptsByTask> ReadScripts(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const RecordFile file, ReadRecordFile(path));
  return ScriptsOf(file);
}

absl::StatusOr<ScriptsByTask> ParseScripts(std::string_view text, std::string_view source_name) {
  return ScriptsOf({.name = std::string(source_name), .bytes = std::string(text)});
}

}  // namespace baton
