#include "base/path_set.h"

#include <fnmatch.h>

#include <algorithm>

namespace baton {
namespace {

constexpr char kWildcards[] = "*?[";

// Removes the first name of `path` and returns it. Empty if there is none.
std::string_view TakeName(std::string_view& path) {
  while (path.starts_with('/')) path.remove_prefix(1);
  const std::string_view name = path.substr(0, path.find('/'));
  path.remove_prefix(name.size());
  return name;
}

bool NameMatches(const std::string& pattern, std::string_view name) {
  const char first = pattern.front();
  if (first != name.front() && first != '*' && first != '?' && first != '[' && first != '\\') return false;
  if (pattern == name) return true;
  return pattern.find_first_of(kWildcards) != std::string::npos &&
         ::fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
}

// The usual wildcard match, over names: only the latest `**` is ever retried. `if_path_ends` is the answer when the
// path is used up before the pattern.
bool Matches(const std::vector<std::string>& pattern, std::string_view path, bool if_path_ends) {
  size_t retry_at = 0;
  std::string_view retry_path;
  for (size_t next = 0; next < pattern.size();) {
    if (pattern[next] == "**") {
      retry_at = ++next;
      retry_path = path;
      continue;
    }
    const std::string_view name = TakeName(path);
    if (name.empty()) return if_path_ends;
    if (NameMatches(pattern[next++], name)) continue;
    if (retry_at == 0) return false;
    TakeName(retry_path);
    next = retry_at;
    path = retry_path;
  }
  return true;
}

}  // namespace

PathSet::PathSet(const std::vector<std::string>& patterns) {
  for (std::string_view pattern : patterns) {
    std::vector<std::string>& names = patterns_.emplace_back();
    for (std::string_view name = TakeName(pattern); !name.empty(); name = TakeName(pattern)) names.emplace_back(name);
  }
}

bool PathSet::Covers(std::string_view path) const {
  return std::ranges::any_of(patterns_, [&](const auto& pattern) { return Matches(pattern, path, false); });
}

bool PathSet::MayCoverBelow(std::string_view folder) const {
  return std::ranges::any_of(patterns_, [&](const auto& pattern) { return Matches(pattern, folder, true); });
}

std::string AbsolutePattern(std::string_view pattern, std::string_view folder) {
  const bool at_any_depth =
      pattern.find_first_of(kWildcards) != pattern.npos && pattern.find('/') >= pattern.size() - 1;
  return AbsolutePath((at_any_depth ? "**/" : "") + std::string(pattern), folder);
}

std::string AbsolutePath(std::string_view path, std::string_view folder) {
  if (path == "~" || path.starts_with("~/")) return AbsolutePath("/root" + std::string(path.substr(1)), folder);
  std::string absolute;
  for (std::string_view part : {path.starts_with('/') ? "" : folder, path}) {
    for (std::string_view name = TakeName(part); !name.empty(); name = TakeName(part)) {
      if (name == "..") {
        if (!absolute.empty()) absolute.resize(absolute.rfind('/'));
      } else if (name != ".") {
        (absolute += '/') += name;
      }
    }
  }
  return absolute.empty() ? "/" : absolute;
}

}  // namespace baton
