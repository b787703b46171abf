#include "rollout/tasks/tasks.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/text.h"
#include "rollout/tasks/benchmarks.h"
#include "rollout/tasks/chat_messages.h"
#include "rollout/tasks/fields.h"
#include "rollout/tasks/prompt_images.h"
#include "rollout/tasks/records.h"
#include "rollout/tasks/reward_function.h"
#include "rollout/tasks/services.h"
#include "rollout/tasks/surroundings.h"
#include "rollout/tasks/task_tools.h"

namespace baton {
namespace {

using TaskFiles = google::protobuf::RepeatedPtrField<proto::TaskFile>;

constexpr size_t kMaxPathBytes = 1024;
constexpr size_t kMaxNameBytes = 255;

const std::vector<std::string>& KnownFields() {
  static const auto* const names = new std::vector<std::string>{
      "id",        "prompt",   "files",        "setup",       "verify",          "verify_files",
      "artifacts", "verifier", "protected",    "secret",      "solution",        "image",
      "layers",    "network",  "program_path", "reward_file", "held_out_verify", "held_out_files",
      "images",    "tools",    "shell",        "services"};
  return *names;
}

absl::Status BadPath(std::string_view field, std::string_view path, std::string_view cause) {
  return BadInput("\"", field, "\": the path \"", path.substr(0, 100), "\" ", cause);
}

// Drops empty and "." components, and with them any leading "/".
absl::StatusOr<std::string> NormalPath(std::string_view path, std::string_view field) {
  std::vector<std::string_view> names = absl::StrSplit(path, '/', absl::SkipEmpty());
  std::erase(names, ".");
  if (absl::StrContains(path, '\0')) return BadPath(field, path, "holds a NUL byte");
  if (names.empty()) return BadPath(field, path, "names no file");
  if (absl::c_linear_search(names, "..")) return BadPath(field, path, "must not contain \"..\"");
  if (path.size() > kMaxPathBytes ||
      std::ranges::any_of(names, [](auto name) { return name.size() > kMaxNameBytes; })) {
    return BadPath(field, path,
                   absl::StrCat("is too long: at most ", kMaxPathBytes, " bytes, and ", kMaxNameBytes, " for a name"));
  }
  return absl::StrJoin(names, "/");
}

// A file's path relative to `root`, which ends in "/".
absl::StatusOr<std::string> PathUnder(std::string_view root, std::string_view path, std::string_view field) {
  if (path.starts_with('/') && !path.starts_with(root))
    return BadPath(field, path, absl::StrCat("must be under ", root));
  if (path.ends_with('/')) return BadPath(field, path, "names a folder, not a file");
  return NormalPath(absl::StripPrefix(path, root), field);
}

absl::Status ReadFiles(const Json& row, std::string_view field, std::string_view root, TaskFiles& files) {
  const Json* texts = FindField(row, field);
  if (texts == nullptr) return absl::OkStatus();
  if (!texts->is_object()) return WrongType(field, "an object of {path: text}", *texts);
  std::set<std::string> paths;
  for (const auto& [path, text] : texts->items()) {
    if (text.is_null()) continue;  // A data frame gives each row the paths of all the others.
    proto::TaskFile& file = *files.Add();
    ASSIGN_OR_RETURN(*file.mutable_path(), PathUnder(root, path, field));
    ASSIGN_OR_RETURN(*file.mutable_text(), TextValue(text, absl::StrCat(field, ".", path)));
    if (!paths.insert(file.path()).second) return BadPath(field, path, "is given twice");
  }
  for (const std::string& path : paths) {
    const auto below = paths.lower_bound(path + "/");
    if (below != paths.end() && below->starts_with(path + "/"))
      return BadPath(field, path, "is both a file and a folder");
  }
  return absl::OkStatus();
}

absl::Status ReadArtifacts(const Json& row, proto::Task& task) {
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, TextList(row, "artifacts"));
  for (const std::string& path : paths) {
    if (!path.starts_with('/'))
      return BadPath("artifacts", path, "must be absolute; all of /workspace reaches the verifier anyway");
    ASSIGN_OR_RETURN(const std::string normal, NormalPath(path, "artifacts"));
    const std::string top = normal.substr(0, normal.find('/'));
    if (top == "tests" || top == "proc" || top == "sys" || top == "dev") {
      return BadPath("artifacts", path,
                     absl::StrCat("is under /", top, ", which the verifier never takes from the agent"));
    }
    if (top != "workspace") task.add_artifacts("/" + normal);
  }
  return absl::OkStatus();
}

absl::Status ReadVerifier(const Json& row, proto::Task& task) {
  ASSIGN_OR_RETURN(*task.mutable_verify(), RequiredText(row, "verify"));
  RETURN_IF_ERROR(ReadFiles(row, "verify_files", "/tests/", *task.mutable_verify_files()));
  ASSIGN_OR_RETURN(*task.mutable_held_out_verify(), OptionalText(row, "held_out_verify"));
  RETURN_IF_ERROR(ReadFiles(row, "held_out_files", "/tests/", *task.mutable_held_out_files()));
  ASSIGN_OR_RETURN(const std::string place, OptionalText(row, "verifier"));
  if (!place.empty() && place != "shared" && place != "separate") {
    return BadInput(R"("verifier" must be "shared" or "separate"; the command goes in "verify")");
  }
  task.set_shared_verifier(place == "shared");
  ASSIGN_OR_RETURN(const bool reward_file, OptionalFlag(row, "reward_file", true));
  task.set_ignore_reward_file(!reward_file);
  return ReadArtifacts(row, task);
}

absl::Status ReadEnvironment(const Json& row, proto::Task& task) {
  RETURN_IF_ERROR(ReadFiles(row, "files", "/workspace/", *task.mutable_files()));
  ASSIGN_OR_RETURN(*task.mutable_setup(), OptionalText(row, "setup"));
  ASSIGN_OR_RETURN(const std::string program, OptionalText(row, "program_path"));
  ASSIGN_OR_RETURN(*task.mutable_program_path(),
                   PathUnder("/workspace/", program.empty() ? kDefaultProgramPath : program, "program_path"));
  ASSIGN_OR_RETURN(const std::vector<std::string> protected_paths, TextList(row, "protected"));
  task.mutable_protected_paths()->Assign(protected_paths.begin(), protected_paths.end());
  ASSIGN_OR_RETURN(const std::vector<std::string> secret_paths, TextList(row, "secret"));
  task.mutable_secret_paths()->Assign(secret_paths.begin(), secret_paths.end());
  return absl::OkStatus();
}

std::string Metadata(const Json& row) {
  Json::object_t extra;
  for (const auto& [name, value] : row.items()) {
    if (!value.is_null() && !absl::c_linear_search(KnownFields(), name)) extra.emplace_back(name, value);
  }
  return extra.empty() ? "" : DumpJson(std::move(extra));
}

absl::StatusOr<Json> ApplyLayout(Json row, const RowLayout& layout) {
  for (const auto& [name, value] : layout.defaults.items()) {
    if (FindField(row, name) == nullptr) row[name] = value;
  }
  if (layout.prompt_key == "prompt") return row;
  RETURN_IF_ERROR(RequireField(row, layout.prompt_key));
  row["prompt"] = Json(row[layout.prompt_key]);
  row.erase(layout.prompt_key);
  return row;
}

// `numbered_id` is for a row that a reward function scores and that has no id.
absl::StatusOr<proto::Task> ReadTask(const Json& record, const std::filesystem::path& folder, const RowLayout& layout,
                                     const std::string& numbered_id) {
  ASSIGN_OR_RETURN(Json row, ApplyLayout(record, layout));
  proto::Task task;
  const bool has_verifier = FindField(row, "verify") != nullptr;
  if (!has_verifier && layout.reward_function) {
    task.set_reward_function(*layout.reward_function);
    if (FindField(row, "id") == nullptr) row["id"] = numbered_id;
    ASSIGN_OR_RETURN(row, ToRewardedRow(std::move(row), layout.label_key));
  } else if (!has_verifier && (FindField(row, "reward_model") != nullptr || !layout.label_key.empty())) {
    return BadInput("the row has a ground truth, but nothing to score with; set tasks.reward to a Python file");
  } else {
    ASSIGN_OR_RETURN(row, ToOrdinaryRow(std::move(row)));
    RETURN_IF_ERROR(CheckSpelling(row, KnownFields()));
  }
  ASSIGN_OR_RETURN(*task.mutable_id(), RequiredId(row, "id"));
  RETURN_IF_ERROR(ReadPrompt(row, task));
  ASSIGN_OR_RETURN(*task.mutable_solution(), OptionalText(row, "solution"));
  RETURN_IF_ERROR(ReadVerifier(row, task));
  RETURN_IF_ERROR(ReadEnvironment(row, task));
  RETURN_IF_ERROR(ReadSurroundings(row, folder, task));
  RETURN_IF_ERROR(ReadPromptImages(row, folder, task));
  RETURN_IF_ERROR(ReadTools(row, task));
  RETURN_IF_ERROR(AddServices(row, task));
  task.set_metadata_json(Metadata(row));
  return task;
}

// Errors name their field first, in quotes, and perhaps with a part of it.
absl::Status BlameDefaults(const absl::Status& error, const Json& record, const RowLayout& layout) {
  const std::string_view field = absl::StripPrefix(error.message(), "\"");
  const std::string name(field.substr(0, field.find_first_of("\".[")));
  if (!layout.defaults.contains(name) || FindField(record, name) != nullptr) return error;
  return WithContext(error, "in the file that tasks.defaults names");
}

// Numbered ids start with `stem`.
absl::StatusOr<std::vector<proto::Task>> TasksOf(const RecordFile& file, size_t limit,
                                                 const std::filesystem::path& folder, const RowLayout& layout,
                                                 std::string_view stem) {
  std::vector<proto::Task> tasks;
  absl::flat_hash_map<std::string, size_t> lines_by_id;
  uint64_t image_bytes = 0;
  RETURN_IF_ERROR(ForEachRecord(file, limit, [&](const Json& record, size_t line) -> absl::Status {
    absl::StatusOr<proto::Task> read = ReadTask(record, folder, layout, absl::StrCat(stem, "-", tasks.size()));
    if (!read.ok()) return BlameDefaults(read.status(), record, layout);
    proto::Task& task = *read;
    const auto [first, is_new] = lines_by_id.try_emplace(task.id(), line);
    if (!is_new) return BadInput("duplicate id \"", task.id(), "\"; it is also on ", file.unit, " ", first->second);
    for (const std::string& image : task.images()) image_bytes += image.size();
    if (image_bytes > kMaxRecordFileBytes) {
      return BadInput("the tasks' images exceed ", kMaxRecordFileBytes >> 30,
                      " GiB together; make them smaller, or set a limit");
    }
    tasks.push_back(std::move(task));
    return absl::OkStatus();
  }));
  return tasks;
}

}  // namespace

absl::StatusOr<Json> ReadTaskDefaults(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(Json fields, ReadJsonFile(path));
  if (!fields.is_object()) return BadInput(path.string(), " must hold one object of task fields");
  RETURN_IF_ERROR(WithContext(CheckSpelling(fields, KnownFields()), path.string()));
  AnchorImages(path.parent_path(), fields);
  return fields;
}

absl::StatusOr<std::vector<proto::Task>> ReadTasks(const std::filesystem::path& path, size_t limit,
                                                   const RowLayout& layout) {
  constexpr size_t kLongestStem = 200;
  ASSIGN_OR_RETURN(const RecordFile file, ReadRecordFile(path, limit));
  return TasksOf(file, limit, path.parent_path(), layout, ToValidUtf8(path.stem().string().substr(0, kLongestStem)));
}

absl::StatusOr<std::vector<proto::Task>> ParseTasks(std::string_view text, std::string_view source_name, size_t limit,
                                                    const std::filesystem::path& folder, const RowLayout& layout) {
  return TasksOf({.name = std::string(source_name), .bytes = std::string(text)}, limit, folder, layout, "generated");
}

}  // namespace baton
