#include "sandbox/guest/watch/watched_paths.h"

#include <dirent.h>

#include <cctype>
#include <utility>

namespace baton::guest {
namespace {

unsigned char InitialOf(std::string_view path) {
  const size_t start = path.find_first_not_of('/');
  return start == std::string_view::npos ? '/' : path[start];
}

}  // namespace

WatchedPaths::WatchedPaths(const std::vector<std::string>& patterns) : all_(patterns), patterns_(patterns) {
  std::vector<std::string> others;
  for (const std::string& pattern : patterns) {
    if (pattern.find("/.") == std::string::npos && PathSet({pattern}).MayCoverBelow("/usr")) trusts_libraries_ = false;
    if (std::isalpha(InitialOf(pattern)) != 0) {
      initials_.set(InitialOf(pattern));
    } else {
      others.push_back(pattern);
    }
  }
  others_ = PathSet(others);
}

bool WatchedPaths::Covers(std::string_view path) const {
  return (initials_[InitialOf(path)] ? all_ : others_).Covers(path);
}

bool WatchedPaths::IsLibraryBytecode(std::string_view path) const {
  return trusts_libraries_ && path.starts_with("/usr/") && path.ends_with(".pyc") && path.find("/.") == path.npos;
}

std::optional<WatchedPath> WatchedPaths::Match(const std::string& path) const {
  if (path.empty() || !Covers(path)) return std::nullopt;
  for (size_t index = 0; index < patterns_.size(); ++index) {
    const PathSet pattern({patterns_[index]});
    if (!pattern.Covers(path)) continue;
    size_t end = 1;
    while (!pattern.Covers(std::string_view(path).substr(0, end))) end = path.find('/', end + 1);
    return WatchedPath{path, index, path.substr(0, end)};
  }
  return std::nullopt;
}

std::vector<WatchedPath> WatchedPaths::FindBelow(const std::string& folder) const {
  std::vector<WatchedPath> found;
  for (std::vector<std::string> waiting = {folder}; !waiting.empty();) {
    const std::string parent = std::move(waiting.back());
    waiting.pop_back();
    DIR* listing = all_.MayCoverBelow(parent) ? ::opendir(parent.c_str()) : nullptr;
    if (listing == nullptr) continue;
    while (const dirent* entry = ::readdir(listing)) {
      const std::string_view name = entry->d_name;
      if (name == "." || name == "..") continue;
      std::string path = parent + '/' + entry->d_name;
      if (std::optional<WatchedPath> watched = Match(path)) {
        found.push_back(*std::move(watched));
      } else if (entry->d_type == DT_DIR) {
        waiting.push_back(std::move(path));
      }
    }
    ::closedir(listing);
  }
  return found;
}

}  // namespace baton::guest
