#include "audit/readers/readers.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <utility>

#include "audit/readers/harbor_trial.h"
#include "audit/readers/log_file.h"
#include "base/files.h"
#include "base/status.h"

namespace baton::audit {
namespace {

// "a/b.traj.json.gz" becomes "a/b".
std::string WithoutLogExtensions(fs::path path) {
  while (HasLogExtension(path)) path.replace_extension();
  return path.string();
}

class FolderWalk {
 public:
  FolderWalk(fs::path root, const LogVisitor& visitor) : root_(std::move(root)), visitor_(visitor) {}

  void Enter(const fs::path& folder, const struct stat& info) {
    if (!entered_.emplace(info.st_dev, info.st_ino).second) return;
    if (visitor_.takes_folder(folder)) return;
    std::vector<fs::path> entries;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      entries.push_back(entry->path());
    }
    if (error) visitor_.on_error(folder, "cannot list the folder: " + error.message());
    std::ranges::sort(entries);
    const bool of_harbor_agent = IsHarborAgentFolder(folder);
    for (const fs::path& entry : entries) {
      if (of_harbor_agent && !entry.filename().string().starts_with("trajectory")) {
        visitor_.on_skipped(entry, "the trial's trajectory.json tells the same story");
      } else {
        Visit(entry);
      }
    }
  }

 private:
  void Visit(const fs::path& path) {
    struct stat info{};
    if (::stat(path.c_str(), &info) != 0) {
      const std::string cause(ErrnoError("cannot open").message());
      (HasLogExtension(path) ? visitor_.on_error : visitor_.on_skipped)(path, cause);
    } else if (path.filename() == ".git" || path.filename().string().starts_with("._")) {
      visitor_.on_skipped(path, "it belongs to Git or to macOS");
    } else if (S_ISDIR(info.st_mode)) {
      Enter(path, info);
    } else if (!S_ISREG(info.st_mode)) {
      visitor_.on_skipped(path, "it is not a regular file");
    } else {
      ReadLogFile({.path = path, .name = WithoutLogExtensions(path.lexically_relative(root_)), .in_folder = true},
                  visitor_);
    }
  }

  const fs::path root_;
  const LogVisitor& visitor_;
  std::set<std::pair<dev_t, ino_t>> entered_;
};

LogVisitor WithEveryCallback(LogVisitor visitor) {
  const auto ignore = [](const auto&...) { return false; };
  if (!visitor.on_trajectory) visitor.on_trajectory = ignore;
  if (!visitor.on_error) visitor.on_error = ignore;
  if (!visitor.on_skipped) visitor.on_skipped = ignore;
  if (!visitor.takes_folder) visitor.takes_folder = ignore;
  return visitor;
}

}  // namespace

void ReadLogs(const fs::path& file_or_folder, const LogVisitor& visitor) {
  const LogVisitor complete = WithEveryCallback(visitor);
  struct stat info{};
  if (::stat(file_or_folder.c_str(), &info) == 0 && S_ISDIR(info.st_mode)) {
    FolderWalk(file_or_folder, complete).Enter(file_or_folder, info);
  } else {
    ReadLogFile({.path = file_or_folder, .name = WithoutLogExtensions(file_or_folder.filename())}, complete);
  }
}

}  // namespace baton::audit
