#include "rollout/tasks/parquet.h"

#include <fstream>

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/layout.h"
#include "base/status.h"
#include "base/subprocess.h"

namespace baton {

bool IsParquet(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
  std::string start(4, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == "PAR1" || path.extension() == ".parquet";
}

absl::StatusOr<std::string> ParquetToJsonLines(const fs::path& path, size_t limit, uint64_t max_bytes) {
  absl::StatusOr<CapturedOutput> result =
      RunAndCapture({.argv = {SiblingProgram("baton-parquet"), path, absl::StrCat(limit)}}, max_bytes);
  if (absl::IsOutOfRange(result.status())) {
    return BadInput(path.string(), ": its rows exceed ", max_bytes >> 30, " GiB as JSON; set a limit, or split it");
  }
  if (!result.ok()) return BadInput(path.string(), ": ", result.status().message());
  if (result->exit_code == 0 && result->output.empty()) return BadInput(path.string(), " has no rows");
  if (result->exit_code == 0) return std::move(result->output);
  const std::string_view output = absl::StripTrailingAsciiWhitespace(result->output);
  return BadInput(path.string(), " cannot be read as Parquet: ",
                  result->exit_code == kExitBadInput
                      ? output.substr(output.rfind('\n') + 1)
                      : absl::StrCat("the reader ended with status ", result->exit_code));
}

}  // namespace baton
