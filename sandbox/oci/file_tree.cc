#include "sandbox/oci/file_tree.h"

#include <sys/stat.h>
#include <sys/xattr.h>

#include <cerrno>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/status.h"

namespace baton::oci {
namespace {

bool IsOpaque(const fs::path& folder) {
  char value = 0;
  return ::lgetxattr(folder.c_str(), "user.overlay.opaque", &value, 1) == 1 && value == 'y';
}

// The usual whiteout is a device, which is left out like any other.
bool IsWhiteoutFile(const fs::path& file, const struct stat& info) {
  return S_ISREG(info.st_mode) && info.st_size == 0 &&
         ::lgetxattr(file.c_str(), "user.overlay.whiteout", nullptr, 0) >= 0;
}

absl::StatusOr<std::optional<Entry>> ToEntry(const fs::path& file, const struct stat& info) {
  Entry entry{.mode = info.st_mode & ALLPERMS, .mtime = info.st_mtime};
  if (S_ISREG(info.st_mode)) {
    entry.kind = Entry::kFile;
    entry.content = {file, 0, info.st_size};
    if (info.st_nlink > 1) entry.inode = absl::StrCat(info.st_dev, ":", info.st_ino);
  } else if (S_ISLNK(info.st_mode)) {
    std::error_code error;
    entry.kind = Entry::kLink;
    entry.target = fs::read_symlink(file, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + file.string());
  } else if (!S_ISDIR(info.st_mode)) {
    return std::nullopt;
  }
  return entry;
}

}  // namespace

std::string TreePath(std::string_view path) {
  std::vector<std::string_view> names;
  for (const std::string_view name : absl::StrSplit(path, '/', absl::SkipEmpty())) {
    if (name == ".." && !names.empty()) names.pop_back();
    if (name != ".." && name != ".") names.push_back(name);
  }
  return absl::StrJoin(names, "/");
}

std::string JoinPath(std::string_view folder, std::string_view name) {
  return absl::StrCat(folder, folder.empty() || name.empty() ? "" : "/", name);
}

std::pair<std::string, std::string> SplitPath(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == path.npos) return {"", std::string(path)};
  return {std::string(path.substr(0, slash)), std::string(path.substr(slash + 1))};
}

absl::StatusOr<std::string> FollowLinks(std::string_view path, Lookup find) {
  constexpr int kMaxLinks = 40;  // As in Linux.
  std::vector<std::string> pending;
  const auto push = [&](std::string_view more) {
    const std::vector<std::string> names = absl::StrSplit(more, '/', absl::SkipEmpty());
    pending.insert(pending.end(), names.rbegin(), names.rend());
  };
  push(path);
  std::string reached;
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name == "..") reached = SplitPath(reached).first;
    if (name == ".." || name == ".") continue;
    const std::string next = JoinPath(reached, name);
    if (name.size() > NAME_MAX || next.size() >= PATH_MAX || name.find('\0') != name.npos)
      return BadInput(path.substr(0, 200), " is too long for a path, or holds a NUL byte");
    ASSIGN_OR_RETURN(const std::optional<Entry> entry, find(next));
    if (!entry || entry->kind != Entry::kLink) {
      reached = next;
      continue;
    }
    if (++links > kMaxLinks) return BadInput(path, " passes through too many links");
    if (entry->target.starts_with('/')) reached.clear();
    push(entry->target);
  }
  return reached;
}

FileTree FileTree::OfFolder(fs::path folder, Filter filter) {
  FileTree tree;
  tree.filter_ = std::move(filter);
  tree.folders_[""] = {std::move(folder)};
  return tree;
}

FileTree FileTree::OfLayers(const std::vector<fs::path>& layers) {
  FileTree tree;
  tree.is_overlay_ = true;
  tree.folders_[""].assign(layers.rbegin(), layers.rend());
  return tree;
}

absl::StatusOr<const FileTree::Roots*> FileTree::RootsOf(const std::string& folder) {
  if (!folders_.contains(folder)) RETURN_IF_ERROR(FindUnfiltered(folder).status());
  return &folders_[folder];
}

absl::StatusOr<std::optional<Entry>> FileTree::FindUnfiltered(const std::string& path) {
  if (path.empty()) return Entry{};
  ASSIGN_OR_RETURN(const Roots* candidates, RootsOf(SplitPath(path).first));
  std::optional<Entry> top;
  Roots roots;
  for (const fs::path& root : *candidates) {
    const fs::path file = root / path;
    struct stat info{};
    if (::lstat(file.c_str(), &info) != 0) {
      if (errno == ENOENT) continue;
      return ErrnoError("cannot read " + file.string());
    }
    if (is_overlay_ && IsWhiteoutFile(file, info)) break;
    if (!top) {
      ASSIGN_OR_RETURN(top, ToEntry(file, info));
    }
    if (!S_ISDIR(info.st_mode)) break;
    roots.push_back(root);
    if (is_overlay_ && IsOpaque(file)) break;
  }
  if (!roots.empty()) folders_.try_emplace(path, std::move(roots));
  return top;
}

absl::StatusOr<std::optional<Entry>> FileTree::Find(const std::string& path) {
  const Visibility visibility = filter_ == nullptr || path.empty() ? kShown : filter_(path);
  if (visibility == kHidden) return std::nullopt;
  if (visibility == kShown) return FindUnfiltered(path);
  ASSIGN_OR_RETURN(const Entries shown, List(path));
  return shown.empty() ? std::nullopt : FindUnfiltered(path);
}

absl::StatusOr<Entries> FileTree::List(const std::string& folder) {
  ASSIGN_OR_RETURN(const Roots* roots, RootsOf(folder));
  std::set<std::string> names;
  for (const fs::path& root : *roots) {
    std::error_code error;
    for (fs::directory_iterator it(root / folder, error), end; !error && it != end; it.increment(error)) {
      names.insert(it->path().filename());
    }
    if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + (root / folder).string());
  }
  Entries entries;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(std::optional<Entry> entry, Find(JoinPath(folder, name)));
    if (entry) entries[name] = *std::move(entry);
  }
  return entries;
}

absl::StatusOr<Entries> FileTree::Walk(const std::string& folder) {
  Entries all;
  for (std::vector<std::string> pending = {""}; !pending.empty();) {
    const std::string inner = std::move(pending.back());
    pending.pop_back();
    ASSIGN_OR_RETURN(Entries children, List(JoinPath(folder, inner)));
    for (auto& [name, entry] : children) {
      if (entry.kind == Entry::kFolder) pending.push_back(JoinPath(inner, name));
      all[JoinPath(inner, name)] = std::move(entry);
    }
  }
  return all;
}

absl::StatusOr<std::string> FileTree::Follow(std::string_view path) {
  return FollowLinks(path, [this](const std::string& inner) { return Find(inner); });
}

}  // namespace baton::oci
