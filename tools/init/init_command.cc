#include "tools/init/init_command.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/files.h"
#include "base/json.h"
#include "base/shell_word.h"
#include "base/status.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "tools/init/starter_files.h"

namespace baton {
namespace {

absl::Status WriteNewFile(const fs::path& path, std::string_view text) {
  const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file.valid() && errno == EEXIST) {
    return BadInput(path.string(), " exists already, so nothing was written; name another folder: baton init FOLDER");
  }
  if (!file.valid()) return BadInput(ErrnoError("cannot create " + path.string()).message());
  const absl::Status written = WriteAll(file.get(), text);
  if (!written.ok()) ::unlink(path.c_str());
  return WithContext(written, path.string());
}

}  // namespace

absl::StatusOr<int> InitCommand(const fs::path& folder, bool json) {
  const fs::path job = folder / "job.toml";
  const fs::path tasks = folder / "tasks.json";
  if (const absl::Status made = CreateFolders(folder.empty() ? "." : folder); !made.ok()) {
    return BadInput(made.message());
  }
  RETURN_IF_ERROR(WriteNewFile(job, kStarterJob));
  if (absl::Status written = WriteNewFile(tasks, kStarterTasks); !written.ok()) {
    ::unlink(job.c_str());
    return written;
  }
  const std::string word = ShellWord(job.string());
  const std::string text = absl::StrCat(
      "Wrote ", job.string(), " and ", tasks.string(), ". They run as they are:\n",  //
      "  baton eval ", word, " --set agent.kind=oracle   # do the tasks' own solutions pass?\n", "  baton run ", word);
  std::puts((json ? DumpJson({{"job", job.string()}, {"tasks", tasks.string()}}) : EscapeForTerminal(text)).c_str());
  return 0;
}

}  // namespace baton
