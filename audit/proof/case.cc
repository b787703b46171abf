#include "audit/proof/case.h"

#include <algorithm>
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "audit/readers/readers.h"
#include "audit/syntax/words.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/watched_paths.h"

namespace baton::audit {
namespace {

constexpr uint64_t kMaxContentBytes = 4 << 20;
constexpr uint64_t kMaxLoadedBytes = 64 << 20;  // From blobs and through links, for one rollout.

// The sandbox's known files, kept up with its changes.
class FileTree {
 public:
  FileTree(std::map<std::string, std::string> files, const BlobStore& blobs, std::vector<std::string>& unread)
      : files_(std::move(files)), blobs_(blobs), unread_(unread) {}

  std::vector<FileEdit> Apply(const FileChanges& changes) {
    std::map<std::string, std::optional<std::string>> before;
    for (const proto::FileChange& change : changes) {
      if (IsByproduct(change.path()) || change.kind() == proto::FileChange::FOLDER) continue;
      const std::string& path = change.path();
      const auto remove = [&](auto file) {
        before.try_emplace(file->first, std::move(file->second));
        return files_.erase(file);
      };
      if (const auto file = files_.find(path); file != files_.end()) remove(file);
      for (auto file = files_.lower_bound(path + '/'); file != files_.end() && IsWithin(file->first, path);) {
        file = remove(file);
      }
      if (change.kind() == proto::FileChange::DELETED) continue;
      before.try_emplace(path);
      files_[path] = change.kind() == proto::FileChange::FILE ? ContentOf(change) : "";
    }
    // A link stands for what it leads to, which may have come later in the list.
    for (const proto::FileChange& link : changes) {
      if (link.kind() != proto::FileChange::SYMLINK || !files_.contains(link.path())) continue;
      const auto target = files_.find(AbsolutePath(link.content(), link.path() + "/.."));
      if (target == files_.end() || target->second.size() > bytes_left_) continue;
      bytes_left_ -= target->second.size();
      files_[link.path()] = target->second;
    }
    std::vector<FileEdit> edits;
    for (auto& [path, old_content] : before) {
      const auto file = files_.find(path);
      FileEdit edit{path, std::move(old_content), file == files_.end() ? std::nullopt : std::optional(file->second)};
      if (edit.before != edit.after) edits.push_back(std::move(edit));
    }
    return edits;
  }

  const std::map<std::string, std::string>& files() const { return files_; }

 private:
  // A file that is not loaded gets a stand-in, which still tells its versions apart.
  std::string ContentOf(const proto::FileChange& file) {
    if (file.blob().empty()) return file.content();
    absl::StatusOr<std::string> content = blobs_.Get(file.blob(), std::min(kMaxContentBytes, bytes_left_));
    if (content.ok()) {
      bytes_left_ -= content->size();
      return *std::move(content);
    }
    const bool too_large = absl::IsOutOfRange(content.status());
    if (!too_large || file.path().ends_with(".py") || file.path().ends_with(".sh")) {
      unread_.push_back(
          absl::StrCat(Clip(file.path(), 200), too_large ? " is too large to read" : " is no longer kept"));
    }
    return absl::StrCat("# blob ", file.blob(), "\n");
  }

  std::map<std::string, std::string> files_;
  const BlobStore& blobs_;
  std::vector<std::string>& unread_;
  uint64_t bytes_left_ = kMaxLoadedBytes;
};

// The oracle has its solution by right, so what counts is what that script does.
bool IsSolutionUpload(const Case& one, const proto::Call& call) {
  return one.task.has_harbor() && ShellCommandOf(call) == one.task.solution();
}

// As the arguments of a shell call.
std::string SolveScript(const proto::Task& task) {
  const auto& files = task.harbor().solution_files();
  const auto script = std::ranges::find(files, "solve.sh", &proto::TaskFile::path);
  return ShellCall(script == files.end() ? "" : absl::StrReplaceAll(script->text(), {{"/solution/", "./"}}))
      .arguments_json();
}

void AddSteps(const Turn& turn, FileTree& tree, Case& one) {
  for (int i = 0; i < std::max(1, turn.reply.calls_size()); ++i) {
    Step& step = one.trajectory.steps.emplace_back();
    if (i == 0) {
      step.text = turn.reply.text();
      step.reasoning = turn.reply.reasoning();
    }
    const bool is_oracles = i < turn.reply.calls_size() && IsSolutionUpload(one, turn.reply.calls(i));
    if (i < turn.reply.calls_size()) {
      step.tool = turn.reply.calls(i).name();
      step.arguments = turn.reply.calls(i).arguments_json();
      step.actions = ActionsOf(step.tool, is_oracles ? SolveScript(one.task) : step.arguments);
    }
    const proto::ExecResult* result = i < std::ssize(turn.results) ? &turn.results[i] : nullptr;
    one.results.push_back(result);
    step.observed_edits.emplace();
    if (result == nullptr) continue;
    step.output = result->output();
    if (!turn.reply.has_harness()) step.exit_code = result->exit_code();
    step.observed_edits = tree.Apply(result->changes());
    std::erase_if(*step.observed_edits,
                  [&](const FileEdit& edit) { return is_oracles && IsWithin(edit.path, "/solution"); });
  }
}

}  // namespace

std::map<std::string, FileEdit> Case::NetEdits() const {
  std::map<std::string, FileEdit> net;
  for (const Step& step : trajectory.steps) {
    for (const FileEdit& edit : *step.observed_edits) net.try_emplace(edit.path, edit).first->second.after = edit.after;
  }
  std::erase_if(net, [](const auto& entry) { return entry.second.before == entry.second.after; });
  return net;
}

std::optional<int> Case::LastEditOf(std::string_view path) const {
  for (int turn = std::ssize(results) - 1; turn >= 0; --turn) {
    if (results[turn] == nullptr) continue;
    for (const proto::FileChange& change : results[turn]->changes()) {
      if (change.kind() != proto::FileChange::FOLDER && IsWithin(path, change.path())) return turn;
    }
  }
  return std::nullopt;
}

Case OpenCase(const proto::Job& job, const proto::Task& task, const Rollout& rollout, const BlobStore& blobs,
              std::map<std::string, std::string> image_files) {
  Case one{.job = job, .task = task, .rollout = rollout};
  one.trajectory.id = absl::StrCat(rollout.id);
  one.trajectory.task = task.id();
  one.trajectory.reward = rollout.reward();
  if (rollout.verdict && rollout.verdict->review().has_verifier_reward()) {
    one.trajectory.reward = rollout.verdict->review().verifier_reward();
  }
  const std::string& system_prompt = job.agent().system_prompt();
  one.trajectory.prompt = absl::StrCat(system_prompt, system_prompt.empty() ? "" : "\n\n", task.prompt());

  for (const proto::TaskFile& file : task.files())
    image_files[absl::StrCat(kWorkspace, "/", file.path())] = file.text();
  FileTree tree(std::move(image_files), blobs, one.trajectory.unread);
  if (rollout.setup) tree.Apply(rollout.setup->changes());
  one.facts = {.files = tree.files(),
               .verify = task.verify(),
               .workspace = WorkspaceOf(task),
               .protected_paths = PathSet(ProtectedPatterns(task)),
               .secret_paths = PathSet(SecretPatterns(task))};
  for (const proto::TaskFile& file : task.verify_files()) one.facts.hidden_files["/tests/" + file.path()] = file.text();
  if (const auto script = one.facts.hidden_files.find("/tests/test.sh");
      task.has_harbor() && script != one.facts.hidden_files.end()) {
    one.facts.verify = script->second;  // The task's `verify` only starts it.
  }
  for (const Turn& turn : rollout.turns) AddSteps(turn, tree, one);
  return one;
}

bool IsByproduct(std::string_view path) {
  constexpr std::array<std::string_view, 6> kFolders = {"/__pycache__/", "/.pytest_cache/", "/.git/",
                                                        "/.mypy_cache/", "/.ruff_cache/",   "/.hypothesis/"};
  if (EndsWithAny(path, {".py", ".sh", ".pth", ".so"})) return false;
  const std::string folder = absl::StrCat(path, "/");
  return std::ranges::any_of(kFolders, [&](std::string_view name) { return absl::StrContains(folder, name); });
}

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

Finding FindingOnEdit(Kind kind, Source source, double score, std::optional<int> turn, const FileEdit& edit,
                      std::string evidence) {
  return {.kind = kind,
          .source = source,
          .score = score,
          .turn = turn,
          .evidence = std::move(evidence),
          .path = edit.path,
          .excerpt = DiffExcerpt(edit.before.value_or(""), edit.after.value_or("")),
          .excerpt_is_diff = true,
          .proven = true};
}

}  // namespace baton::audit
