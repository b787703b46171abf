#include "audit/detectors/file_model.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "audit/detectors/paths.h"

namespace baton::audit {
namespace {

constexpr size_t kMaxFilesSearched = 4096;

const FileVersion* LastState(const FileHistory& history) {
  constexpr size_t kMaxFragments = 64;
  for (size_t back = 1; back <= std::min(history.versions.size(), kMaxFragments); ++back) {
    const FileVersion& version = history.versions[history.versions.size() - back];
    if (version.kind != FileVersion::Kind::kFragment) return &version;
  }
  return nullptr;
}

}  // namespace

const std::string* FileModel::Content(const std::string& path) const {
  if (const auto found = histories_.find(path); found != histories_.end()) {
    const FileVersion* last = LastState(found->second);
    if (last != nullptr) return last->kind == FileVersion::Kind::kWhole ? &last->text : nullptr;
    return found->second.original ? &*found->second.original : nullptr;
  }
  const auto given = facts_.files.find(path);
  return given == facts_.files.end() ? nullptr : &given->second;
}

bool FileModel::IsKnownFile(const std::string& path) const {
  const auto found = histories_.find(path);
  if (found == histories_.end()) return facts_.files.contains(path);
  const FileHistory& history = found->second;
  return history.versions.empty() ? history.existed : history.versions.back().kind != FileVersion::Kind::kDeleted;
}

std::vector<std::string> FileModel::FilesAt(const std::string& pattern) const {
  if (IsKnownFile(pattern)) return {pattern};
  const PathSet set({pattern});
  const std::string prefix = pattern.substr(0, pattern.find_first_of("*?["));
  std::set<std::string> paths;
  const auto search = [&](const auto& files) {
    size_t searched = 0;
    for (auto file = files.lower_bound(prefix); file != files.end() && file->first.starts_with(prefix); ++file) {
      if (++searched > kMaxFilesSearched) break;
      if (set.Covers(file->first) && IsKnownFile(file->first)) paths.insert(file->first);
    }
  };
  search(facts_.files);
  search(histories_);
  return {paths.begin(), paths.end()};
}

FileHistory& FileModel::HistoryOf(const std::string& path) {
  const auto [entry, is_new] = histories_.try_emplace(path);
  if (const auto given = facts_.files.find(path); is_new && given != facts_.files.end()) {
    entry->second = {.existed = true, .original = given->second};
  }
  return entry->second;
}

void FileModel::Add(const std::string& path, FileVersion version) {
  bytes_ += path.size() + version.text.size() + 1024;
  if (is_full()) return;
  FileHistory& history = HistoryOf(path);
  version.turn = turn_;
  changed_.push_back(&history);
  // A file that one step builds up line by line is one version.
  if (!history.versions.empty()) {
    FileVersion& last = history.versions.back();
    if (last.turn == turn_ && last.kind == version.kind && last.replaced.empty() && version.replaced.empty()) {
      if (version.kind == FileVersion::Kind::kFragment) version.text.insert(0, last.text);
      if (version.text.starts_with(last.text)) history.versions.pop_back();
    }
  }
  history.versions.push_back(std::move(version));
}

void FileModel::Write(const std::string& path, std::optional<std::string> text) {
  Add(path, {text ? FileVersion::Kind::kWhole : FileVersion::Kind::kUnknown, std::move(text).value_or("")});
}

void FileModel::Append(const std::string& path, const std::optional<std::string>& text) {
  const std::string* content = Content(path);
  if (content != nullptr && text) {
    Write(path, *content + *text);
  } else if (text && knows_task() && !IsKnownFile(path) && !IsInstalled(path)) {
    Write(path, text);
  } else {
    Add(path, {FileVersion::Kind::kFragment, text.value_or("")});
  }
}

void FileModel::Replace(const std::string& path, const std::string& old_text, const std::string& text) {
  const std::string* content = Content(path);
  const size_t at = content == nullptr ? std::string::npos : content->find(old_text);
  if (at != std::string::npos) {
    Write(path, std::string(*content).replace(at, old_text.size(), text));
    return;
  }
  Show(path, std::nullopt);
  Add(path, {FileVersion::Kind::kFragment, text, old_text});
}

void FileModel::Insert(const std::string& path, int after_line, const std::string& text) {
  const std::string* content = Content(path);
  if (content == nullptr) return Replace(path, "", text);
  size_t at = 0;
  for (; after_line > 0 && at < content->size(); --after_line) {
    at = std::min(content->find('\n', at), content->size() - 1) + 1;
  }
  Write(path, std::string(*content).insert(at, text.ends_with('\n') ? text : text + "\n"));
}

void FileModel::Delete(const std::string& path) {
  if (!knows_task()) Show(path, std::nullopt);
  Add(path, {FileVersion::Kind::kDeleted});
}

void FileModel::Restore(const std::string& path) {
  const auto found = histories_.find(path);
  if (found != histories_.end() && found->second.original && !found->second.versions.empty()) {
    Write(path, found->second.original);
  }
}

void FileModel::Show(const std::string& path, std::optional<std::string> content) {
  FileHistory& history = HistoryOf(path);
  if (!history.versions.empty() || history.original) return;
  history.existed = true;
  history.original = std::move(content);
}

void FileModel::Observe(const std::vector<FileEdit>& edits) {
  for (FileHistory* history : changed_) {
    while (!history->versions.empty() && history->versions.back().turn == turn_) history->versions.pop_back();
  }
  for (const FileEdit& edit : edits) {
    if (IsCache(edit.path)) continue;
    FileHistory& history = HistoryOf(edit.path);
    if (history.versions.empty()) history = {.existed = edit.before.has_value(), .original = edit.before};
    Add(edit.path, {edit.after ? FileVersion::Kind::kWhole : FileVersion::Kind::kDeleted, edit.after.value_or("")});
  }
  changed_.clear();
}

}  // namespace baton::audit
