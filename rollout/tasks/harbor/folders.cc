#include "rollout/tasks/harbor/folders.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/egress/rules.h"
#include "base/files.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/tasks/harbor/config.h"
#include "rollout/tasks/harbor/uploads.h"

namespace baton::harbor {
namespace {

constexpr int kMaxNesting = 32;
constexpr size_t kMaxFolders = 2'000'000;
constexpr uint64_t kMaxDataSetBytes = uint64_t{16} << 30;  // They are held in memory until the run is created.
constexpr int64_t kLargestAuditedFile = 1 << 20;

bool Holds(const fs::path& folder, const char* name) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(folder / name, ignored));
}

// Also one that lacks its task.toml, which would otherwise be left out in silence.
bool IsTaskFolder(const fs::path& folder) {
  return Holds(folder, "task.toml") || Holds(folder, "task.yaml") ||
         (Holds(folder, "instruction.md") && Holds(folder, "tests"));
}

// `seen` ends loops of links.
absl::Status FindTasks(const fs::path& folder, int depth, std::set<fs::path>& seen, std::vector<fs::path>& found) {
  if (IsTaskFolder(folder)) {
    found.push_back(folder);
    return absl::OkStatus();
  }
  std::error_code error;
  if (!seen.insert(fs::canonical(folder, error)).second) return absl::OkStatus();
  if (depth > kMaxNesting || seen.size() + found.size() > kMaxFolders) {
    return BadInput(folder.string(), ": a data set may have ", kMaxFolders, " folders, nested ", kMaxNesting, " deep");
  }
  std::vector<fs::path> inner(fs::directory_iterator(folder, error), {});
  if (error) return BadInput("cannot list ", folder.string(), ": ", error.message());
  std::ranges::sort(inner);
  for (const fs::path& path : inner) {
    const std::string name = path.filename();
    if (name.starts_with('.') || name == "__MACOSX" || !fs::is_directory(path, error)) continue;
    RETURN_IF_ERROR(FindTasks(path, depth + 1, seen, found));
  }
  return absl::OkStatus();
}

// Benchmarks mark their files, so that they can be kept out of training data. The agent is not shown the mark.
std::string_view WithoutCanary(std::string_view text) {
  for (bool is_past_marks = false; !text.empty();) {
    const size_t end = std::min(text.find('\n'), text.size() - 1) + 1;
    const std::string_view line = absl::StripAsciiWhitespace(text.substr(0, end));
    const bool is_comment = line.starts_with('#') || (line.starts_with("<!--") && line.ends_with("-->"));
    is_past_marks |= !is_comment || !absl::StrContainsIgnoreCase(line, "canary");
    if (is_past_marks && !line.empty()) break;
    text.remove_prefix(end);
  }
  return text;
}

bool HasFile(const TaskFiles& files, std::string_view path) {
  return std::ranges::any_of(files,
                             [&](const proto::TaskFile& file) { return file.path() == path && !file.is_folder(); });
}

absl::Status ReadTaskFolder(const fs::path& folder, const proto::Job::DataSet& set, proto::Task& task) {
  if (ValidUtf8Prefix(folder.native()) < folder.native().size()) return BadInput(folder.string(), " is not UTF-8");
  if (Holds(folder, "task.yaml") && !Holds(folder, "task.toml")) {
    return BadInput((folder / "task.yaml").string(),
                    ": the layout of Terminal-Bench 1 is not supported; `harbor task migrate` converts it");
  }
  RETURN_IF_ERROR(ReadConfig(folder, set, task));
  if (Holds(folder, "trajectory.json"))
    return BadInput((folder / "trajectory.json").string(), ": starting from an earlier conversation is not supported");
  ASSIGN_OR_RETURN(const std::string instruction, ReadTaskText(folder, folder / "instruction.md"));
  task.set_prompt(WithoutCanary(instruction));
  task.set_program_path("solution.py");

  proto::HarborTask& harbor = *task.mutable_harbor();
  harbor.set_folder(folder);
  if (absl::StripAsciiWhitespace(task.prompt()).empty()) harbor.add_notes("instruction.md is empty");
  if (harbor.tests_in_image()) {
    const Upload readable{.folder = "tests", .skip_above_bytes = kLargestAuditedFile};
    *task.mutable_verify_files() = ReadUpload(folder, readable).value_or(TaskFiles());
  } else {
    ASSIGN_OR_RETURN(*task.mutable_verify_files(), ReadUpload(folder, {.folder = "tests", .script = "test.sh"}));
    if (!HasFile(task.verify_files(), "test.sh"))
      return BadInput((folder / "tests/test.sh").string(), " is missing, or .harborignore leaves it out");
  }
  ASSIGN_OR_RETURN(const TaskFiles solution, ReadUpload(folder, {.folder = "solution", .script = "solve.sh"}));
  harbor.mutable_solution_files()->MergeFrom(solution);
  if (!HasFile(solution, "solve.sh")) harbor.clear_solution_files();
  return absl::OkStatus();
}

}  // namespace

bool NamesTasks(const fs::path& path) {
  std::error_code ignored;
  return path.filename() == "task.toml" || fs::is_directory(path, ignored);
}

fs::path RootOf(const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  return !whole.has_filename() || whole.filename() == "task.toml" ? whole.parent_path() : whole;
}

absl::Status RefuseItsKeys(const proto::Job::DataSet& set) {
  for (const auto& [key, is_set] : {std::pair{"network", set.network() != "task"},
                                    {"allow", !set.allow().empty()},
                                    {"pass_env", !set.pass_env().empty()},
                                    {"task_limits", !set.task_limits()},
                                    {"timeout_multiplier", set.timeout_multiplier() != 1},
                                    {"reward_key", !set.reward_key().empty()}}) {
    if (is_set) return BadInput("the key ", key, " is only for a folder of Harbor tasks");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<proto::Task>> ReadTaskFolders(const proto::Job::DataSet& set) {
  for (const std::string& rule : set.allow()) RETURN_IF_ERROR(WithContext(egress::CheckRule(rule), "tasks.allow"));
  const fs::path root = RootOf(set.path());
  std::set<fs::path> seen;
  std::vector<fs::path> folders;
  RETURN_IF_ERROR(FindTasks(root, 0, seen, folders));
  if (folders.empty()) return BadInput(root.string(), " holds no Harbor task: no folder in it has a task.toml");
  std::map<fs::path, int> uses;
  for (const fs::path& folder : folders) ++uses[folder.filename()];
  if (set.limit() > 0 && set.limit() < std::ssize(folders)) folders.resize(set.limit());

  std::vector<proto::Task> tasks;
  uint64_t bytes = 0;
  for (const fs::path& folder : folders) {
    proto::Task& task = tasks.emplace_back();
    if (const absl::Status status = ReadTaskFolder(folder, set, task); !status.ok()) {
      task.Clear();
      task.mutable_harbor()->set_problem(ToValidUtf8(status.message()));
    }
    const fs::path id = uses[folder.filename()] == 1 ? folder.filename() : folder.lexically_relative(root);
    task.set_id(ToValidUtf8(id.native()));
    bytes += task.ByteSizeLong();
    if (bytes > kMaxDataSetBytes) {
      return BadInput(root.string(), ": the tests and solutions exceed ", kMaxDataSetBytes >> 30,
                      " GiB together; set a limit, or put their large files in the images");
    }
  }
  return tasks;
}

}  // namespace baton::harbor
