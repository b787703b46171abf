// The patterns of a Watch, told apart.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/path_set.h"

namespace baton::guest {

struct WatchedPath {
  std::string path;
  size_t pattern = 0;  // The first that covers it.
  std::string top;     // The shortest start of `path` that this pattern covers.
};

class WatchedPaths {
 public:
  explicit WatchedPaths(const std::vector<std::string>& patterns);

  bool Covers(std::string_view path) const { return all_.Covers(path); }

  // `path` is absolute and normal, or empty.
  std::optional<WatchedPath> Match(const std::string& path) const;

  // The topmost watched files and folders that exist below `folder`. No link is followed.
  std::vector<WatchedPath> FindBelow(const std::string& folder) const;

 private:
  PathSet all_;
  std::vector<std::string> patterns_;
};

}  // namespace baton::guest
