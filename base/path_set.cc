#include "base/path_set.h"

#include <fnmatch.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace baton {
namespace {

constexpr char kWildcards[] = "*?[";

bool NameMatches(const std::string& pattern, std::string_view name) {
  if (pattern == name) return true;
  return pattern.find_first_of(kWildcards) != std::string::npos &&
         ::fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
}

// The usual wildcard match, over names: only the latest `**` is ever retried. `if_path_ends` is the answer when the
// path is used up before the pattern.
bool Matches(const std::vector<std::string>& pattern, std::string_view path, bool if_path_ends) {
  const auto take_name = [](std::string_view& rest) {
    while (rest.starts_with('/')) rest.remove_prefix(1);
    const std::string_view name = rest.substr(0, rest.find('/'));
    rest.remove_prefix(name.size());
    return name;
  };
  size_t retry_at = 0;
  std::string_view retry_path;
  for (size_t next = 0; next < pattern.size();) {
    if (pattern[next] == "**") {
      retry_at = ++next;
      retry_path = path;
      continue;
    }
    const std::string_view name = take_name(path);
    if (name.empty()) return if_path_ends;
    if (NameMatches(pattern[next++], name)) continue;
    if (retry_at == 0) return false;
    take_name(retry_path);
    next = retry_at;
    path = retry_path;
  }
  return true;
}

}  // namespace

PathSet::PathSet(const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) patterns_.push_back(absl::StrSplit(pattern, '/', absl::SkipEmpty()));
}

bool PathSet::Covers(std::string_view path) const {
  return std::ranges::any_of(patterns_, [&](const auto& pattern) { return Matches(pattern, path, false); });
}

bool PathSet::MayCoverBelow(std::string_view folder) const {
  return std::ranges::any_of(patterns_, [&](const auto& pattern) { return Matches(pattern, folder, true); });
}

std::string AbsolutePattern(std::string_view pattern, std::string_view folder) {
  const bool at_any_depth =
      !absl::StrContains(absl::StripSuffix(pattern, "/"), '/') && pattern.find_first_of(kWildcards) != pattern.npos;
  return AbsolutePath(absl::StrCat(at_any_depth ? "**/" : "", pattern), folder);
}

std::string AbsolutePath(std::string_view path, std::string_view folder) {
  if (path == "~" || path.starts_with("~/")) return AbsolutePath(absl::StrCat("/root", path.substr(1)), folder);
  std::vector<std::string_view> names;
  for (const std::string_view part : {path.starts_with('/') ? "" : folder, path}) {
    for (const std::string_view name : absl::StrSplit(part, '/', absl::SkipEmpty())) {
      if (name == "..") {
        if (!names.empty()) names.pop_back();
      } else if (name != ".") {
        names.push_back(name);
      }
    }
  }
  return "/" + absl::StrJoin(names, "/");
}

}  // namespace baton
