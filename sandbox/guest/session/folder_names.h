#pragma once

#include <dirent.h>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::guest::session {

// Sorted. Empty, with errno set, on failure.
inline std::optional<std::vector<std::string>> NamesIn(const std::string& folder) {
  DIR* entries = ::opendir(folder.c_str());
  if (entries == nullptr) return std::nullopt;
  std::vector<std::string> names;
  while (const dirent* entry = ::readdir(entries)) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
  }
  ::closedir(entries);
  std::ranges::sort(names);
  return names;
}

// `folder` may be empty, for a path relative to it.
inline std::string Join(const std::string& folder, const std::string& name) {
  return folder.empty() || folder.ends_with('/') ? folder + name : folder + '/' + name;
}

}  // namespace baton::guest::session
