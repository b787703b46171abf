#include "rollout/tasks/harbor/uploads.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"

namespace baton::harbor {
namespace {

constexpr int64_t kMaxUploadBytes = 512 << 20;
constexpr int kMaxUploadEntries = 100'000;
constexpr size_t kMaxUploadDepth = 64;
constexpr uint64_t kMaxTextBytes = 16 << 20;
constexpr char kIgnoreFile[] = ".harborignore";

using Names = std::vector<std::string>;

// A line of a file in the form of .gitignore.
struct IgnoreRule {
  size_t depth = 0;  // Of the folder that holds the file.
  bool is_exception = false;
  bool only_folders = false;
  Names names;  // "**" stands for any number of them.

  bool Matches(std::span<const std::string> path) const {
    // at[i]: the rule so far matches the path's first i names.
    std::vector<bool> at(path.size() + 1);
    at[0] = true;
    for (const std::string& name : names) {
      std::vector<bool> next(at.size());
      for (size_t i = 0; i < at.size(); ++i) {
        next[i] = name == "**" ? at[i] || (i > 0 && next[i - 1])
                               : i > 0 && at[i - 1] && ::fnmatch(name.c_str(), path[i - 1].c_str(), 0) == 0;
      }
      at = std::move(next);
    }
    return at.back();
  }
};

void AddRules(std::string_view text, size_t depth, std::vector<IgnoreRule>& rules) {
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    line = absl::StripTrailingAsciiWhitespace(line);
    if (line.starts_with('#')) continue;
    IgnoreRule rule{.depth = depth, .is_exception = absl::ConsumePrefix(&line, "!")};
    rule.only_folders = absl::ConsumeSuffix(&line, "/");
    rule.names = absl::StrSplit(line, '/', absl::SkipEmpty());
    if (rule.names.empty()) continue;
    if (rule.names.back() == "**") rule.names.emplace_back("*");
    if (!absl::StrContains(line, '/')) rule.names.insert(rule.names.begin(), "**");
    rules.push_back(std::move(rule));
  }
}

class Uploader {
 public:
  Uploader(const fs::path& task, const Upload& upload) : task_(task), upload_(upload) {}

  absl::Status AddFolder(const fs::path& folder, const Names& place, std::vector<IgnoreRule> rules) {
    if (place.size() > kMaxUploadDepth)
      return BadInput(folder.string(), " is more than ", kMaxUploadDepth, " folders deep; is there a loop of links?");
    std::error_code error;
    if (fs::exists(folder / kIgnoreFile, error)) {
      ASSIGN_OR_RETURN(const std::string text, ReadTaskText(task_, folder / kIgnoreFile));
      AddRules(text, place.size(), rules);
    }
    std::vector<fs::path> paths(fs::directory_iterator(folder, error), {});
    if (error) return BadInput("cannot list ", folder.string(), ": ", error.message());
    std::ranges::sort(paths);
    for (const fs::path& path : paths) {
      Names names = place;
      names.push_back(path.filename());
      const fs::file_status status = fs::status(path, error);
      if (IsIgnored(names, fs::is_directory(status), rules)) continue;
      RETURN_IF_ERROR(Add(path, status));
      if (fs::is_directory(status)) RETURN_IF_ERROR(AddFolder(path, names, rules));
    }
    return absl::OkStatus();
  }

  TaskFiles Files() && { return std::move(files_); }

 private:
  static bool IsIgnored(const Names& names, bool is_folder, const std::vector<IgnoreRule>& rules) {
    bool is_ignored = false;
    for (const IgnoreRule& rule : rules) {
      if ((is_folder || !rule.only_folders) && rule.Matches(std::span(names).subspan(rule.depth)))
        is_ignored = !rule.is_exception;
    }
    return is_ignored || names.back() == kIgnoreFile;
  }

  absl::Status Add(const fs::path& path, fs::file_status status) {
    std::error_code error;
    if (!fs::exists(status) || fs::is_symlink(path, error)) RETURN_IF_ERROR(CheckInside(task_, path));
    const bool is_folder = fs::is_directory(status);
    if (!is_folder && !fs::is_regular_file(status)) return BadInput(path.string(), " is not a file or a folder");
    const fs::path root = task_ / upload_.folder;
    const std::string name = path.lexically_relative(root);
    if (ValidUtf8Prefix(name) < name.size()) return BadInput("the name of ", path.string(), " is not UTF-8");
    const auto size = is_folder ? 0 : static_cast<int64_t>(fs::file_size(path, error));
    if (size > upload_.skip_above_bytes) return absl::OkStatus();
    bytes_ += size;
    if (bytes_ > kMaxUploadBytes || files_.size() == kMaxUploadEntries) {
      return BadInput(root.string(), " holds more than ", kMaxUploadBytes >> 20, " MiB or ", kMaxUploadEntries,
                      " entries; leave some out with ", kIgnoreFile, ", or put them in an image");
    }
    proto::TaskFile& file = *files_.Add();
    file.set_path(name);
    file.set_is_folder(is_folder);
    const bool is_script = name == upload_.script;
    const bool can_run = (status.permissions() & fs::perms::owner_exec) != fs::perms::none;
    file.set_mode(is_folder || is_script || can_run ? 0755 : 0644);
    if (is_folder) return absl::OkStatus();
    absl::StatusOr<std::string> content = ReadFile(path, kMaxUploadBytes);
    if (!content.ok()) return BadInput(content.status().message());
    if (is_script && WasSavedOnWindows(*content)) content = DecodeText(*content).value_or(*content);
    *(ValidUtf8Prefix(*content) == content->size() ? file.mutable_text() : file.mutable_data()) = *std::move(content);
    return absl::OkStatus();
  }

  // No shell could run it as it is. A carriage return further on may be meant.
  static bool WasSavedOnWindows(std::string_view script) {
    return script.starts_with("\xef\xbb\xbf") || script.starts_with("\xff\xfe") || script.starts_with("\xfe\xff") ||
           absl::StrContains(script.substr(0, script.find('\n')), '\r');
  }

  const fs::path& task_;
  const Upload& upload_;
  TaskFiles files_;
  int64_t bytes_ = 0;
};

}  // namespace

absl::Status CheckInside(const fs::path& task, const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return BadInput("cannot open ", path.string(), ": ", error.message());
  const fs::path within = real.lexically_relative(fs::canonical(task, error));
  if (within.empty() || *within.begin() == "..") return BadInput(path.string(), " is a link that leaves the task");
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadTaskText(const fs::path& task, const fs::path& path) {
  RETURN_IF_ERROR(CheckInside(task, path));
  if (std::error_code error; !fs::is_regular_file(path, error)) return BadInput(path.string(), " is not a file");
  return ReadUserText(path, kMaxTextBytes);
}

absl::StatusOr<TaskFiles> ReadUpload(const fs::path& task, const Upload& upload) {
  const fs::path folder = task / upload.folder;
  if (std::error_code error; !fs::is_directory(folder, error)) return TaskFiles();
  RETURN_IF_ERROR(CheckInside(task, folder));
  Uploader uploader(task, upload);
  RETURN_IF_ERROR(uploader.AddFolder(folder, {}, {}));
  return std::move(uploader).Files();
}

}  // namespace baton::harbor
