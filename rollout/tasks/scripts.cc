#include "rollout/tasks/scripts.h"

#include "base/status.h"
#include "rollout/tasks/fields.h"
#include "rollout/tasks/records.h"

namespace baton {

absl::StatusOr<ScriptsByTask> ReadScripts(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadRecordFile(path));
  return ParseScripts(bytes, path.string());
}

absl::StatusOr<ScriptsByTask> ParseScripts(std::string_view text, std::string_view source_name) {
  ScriptsByTask scripts;
  RETURN_IF_ERROR(
      ForEachRecord(text, source_name, /*limit=*/0, [&](const Json& record, size_t /*line*/) -> absl::Status {
        RETURN_IF_ERROR(CheckSpelling(record, {"task", "commands", "answer"}));
        ASSIGN_OR_RETURN(const std::string task, RequiredId(record, "task"));
        Script script;
        ASSIGN_OR_RETURN(script.answer, OptionalText(record, "answer"));
        if (script.answer.empty()) RETURN_IF_ERROR(RequireField(record, "commands"));
        ASSIGN_OR_RETURN(script.commands, TextList(record, "commands"));
        if (!scripts.emplace(task, std::move(script)).second)
          return BadInput("a second script for task \"", task, "\"");
        return absl::OkStatus();
      }));
  return scripts;
}

}  // namespace baton
