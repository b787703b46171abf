#include "rollout/episode/file_changes.h"

namespace baton {

proto::FileChange NewFile(std::string_view path, std::string_view content) {
  proto::FileChange file;
  file.set_path(path);
  file.set_content(content);
  file.set_mode(content.starts_with("#!") ? 0755 : 0644);
  return file;
}

proto::FileChange NewFolder(std::string_view path) {
  proto::FileChange folder;
  folder.set_path(path);
  folder.set_kind(proto::FileChange::FOLDER);
  folder.set_mode(0755);
  return folder;
}

proto::FileChange Deletion(std::string_view path) {
  proto::FileChange deletion;
  deletion.set_path(path);
  deletion.set_kind(proto::FileChange::DELETED);
  return deletion;
}

bool IsWithin(std::string_view path, std::string_view root) {
  return path.starts_with(root) && (path.size() == root.size() || root.ends_with('/') || path[root.size()] == '/');
}

void NetChanges::Add(const proto::FileChange& change) {
  const std::string& path = change.path();
  const bool is_folder = change.kind() == proto::FileChange::FOLDER;
  if (!is_folder) entries_.erase(entries_.lower_bound(path + '/'), entries_.lower_bound(path + char{'/' + 1}));
  const auto [position, is_new] = entries_.try_emplace(path);
  Entry& entry = position->second;
  entry.replaces |= !is_new && !(is_folder && entry.change.kind() == proto::FileChange::FOLDER);
  entry.change = change;
}

// A folder's path is a prefix of what it holds, so it sorts first.
FileChanges NetChanges::List() const {
  FileChanges changes;
  for (const auto& [path, entry] : entries_) {
    if (entry.replaces && entry.change.kind() != proto::FileChange::DELETED) *changes.Add() = Deletion(path);
    *changes.Add() = entry.change;
  }
  return changes;
}

}  // namespace baton
