#include "rollout/job/exclusions.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/json.h"
#include "base/status.h"

namespace baton {

absl::StatusOr<std::set<std::string>> ReadExclusions(const fs::path& path, std::string_view data_set) {
  constexpr uint64_t kMaxListBytes = 1 << 30;
  ASSIGN_OR_RETURN(const std::string text, ReadUserText(path, kMaxListBytes));
  std::set<std::string> ids;
  int number = 0;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.starts_with('#')) continue;
    if (!line.starts_with('{') && !line.starts_with('[')) {
      ids.emplace(line);
      continue;
    }
    Json entry = ParseJson(line).value_or(nullptr);
    if (!entry.is_object() || !(entry["task"].is_string() || entry["task"].is_number_integer()))
      return BadInput(path.string(), ":", number, R"(: a line is a task's id, or a JSON object with "task")");
    if (entry["data_set"].is_string() && entry["data_set"].get<std::string>() != data_set) continue;
    ids.insert(entry["task"].is_string() ? entry["task"].get<std::string>() : DumpJson(entry["task"]));
  }
  return ids;
}

}  // namespace baton
