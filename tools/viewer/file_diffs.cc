#include "tools/viewer/file_diffs.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/tools.h"
#include "tools/viewer/line_diff.h"

namespace baton::viewer {
namespace {

constexpr size_t kMostFilesOfTurn = 200;
constexpr size_t kMaxComparedFileBytes = 1 << 20;
constexpr int64_t kMaxComparedRolloutBytes = 32 << 20;

}  // namespace

FileDiffs::FileDiffs(const proto::Task& task, BlobStore blobs)
    : blobs_(std::move(blobs)), bytes_left_(kMaxComparedRolloutBytes) {
  for (const proto::TaskFile& file : task.files()) {
    const std::string path = absl::StrCat(kWorkspace, "/", file.path());
    files_[path] = NewFile(path, file.text());
  }
}

FileDiffs::Files FileDiffs::Apply(const proto::ExecResult& result) {
  Files before;
  for (const proto::FileChange& change : result.changes()) {
    if (change.kind() == proto::FileChange::FOLDER) continue;
    const std::string& path = change.path();
    bool held_files = false;
    for (auto file = files_.lower_bound(path + '/'); file != files_.end() && IsWithin(file->first, path);) {
      before.insert(files_.extract(file++));
      held_files = true;
    }
    before.insert(files_.extract(path));
    if (change.kind() != proto::FileChange::DELETED) files_[path] = change;
    if (change.kind() != proto::FileChange::DELETED || !held_files) before.try_emplace(path, Deletion(path));
  }
  // A folder that is made anew is recorded as deleted first.
  for (const proto::FileChange& change : result.changes()) {
    const auto old = before.find(change.path());
    if (change.kind() == proto::FileChange::FOLDER && old != before.end() &&
        old->second.kind() == proto::FileChange::DELETED) {
      before.erase(old);
    }
  }
  return before;
}

void FileDiffs::Skip(const proto::ExecResult& result) { Apply(result); }

absl::StatusOr<std::string> FileDiffs::TextOf(const proto::FileChange& file) {
  if (file.kind() != proto::FileChange::FILE) return "";
  if (bytes_left_ <= 0) return absl::OutOfRangeError("the rollout's files exceed 32 MiB");
  absl::StatusOr<std::string> text =
      file.blob().empty() ? file.content() : blobs_.Get(file.blob(), kMaxComparedFileBytes);
  if (absl::IsNotFound(text.status())) return absl::NotFoundError("its content is no longer kept");
  if (absl::IsOutOfRange(text.status()) || (text.ok() && text->size() > kMaxComparedFileBytes)) {
    return absl::OutOfRangeError("it is larger than 1 MiB");
  }
  if (!text.ok()) return text;
  bytes_left_ -= std::ssize(*text);
  if (absl::StrContains(*text, '\0') || ValidUtf8Prefix(*text) < text->size()) {
    return absl::InvalidArgumentError("it is not text");
  }
  return text;
}

void FileDiffs::AddDiff(const proto::FileChange& before, const proto::FileChange& after, Json& entry) {
  if (after.kind() == proto::FileChange::SYMLINK) {
    entry["note"] = "A link to " + after.content();
    return;
  }
  const absl::StatusOr<std::string> old_text = TextOf(before);
  const absl::StatusOr<std::string> new_text = TextOf(after);
  if (old_text.ok() && new_text.ok()) {
    entry["diff"] = UnifiedDiff(*old_text, *new_text);
  } else {
    entry["note"] = absl::StrCat("No diff: ", (new_text.ok() ? old_text : new_text).status().message());
  }
}

Json FileDiffs::Describe(const proto::ExecResult& result) {
  Json entries = Json::array();
  int64_t unlisted = 0;
  for (const auto& [path, before] : Apply(result)) {
    const auto found = files_.find(path);
    const proto::FileChange after = found == files_.end() ? Deletion(path) : found->second;
    const bool is_deleted = after.kind() == proto::FileChange::DELETED;
    if (!is_deleted && after.kind() == before.kind() && after.content() == before.content() &&
        after.blob() == before.blob()) {
      continue;
    }
    if (entries.size() == kMostFilesOfTurn) {
      ++unlisted;
      continue;
    }
    Json entry = {{"path", path},
                  {"change", is_deleted                                    ? "deleted"
                             : after.kind() == proto::FileChange::SYMLINK  ? "linked"
                             : before.kind() == proto::FileChange::DELETED ? "written"
                                                                           : "modified"}};
    AddDiff(before, after, entry);
    entries.push_back(std::move(entry));
  }
  if (unlisted > 0) entries.push_back({{"path", absl::StrCat(unlisted, " more files")}, {"change", "unlisted"}});
  return entries;
}

}  // namespace baton::viewer
