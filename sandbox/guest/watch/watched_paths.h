// The patterns of a Watch, told apart.
#pragma once

#include <atomic>
#include <bitset>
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

  bool Covers(std::string_view path) const;

  // Two thirds of a test run's opens are of the image's bytecode. Such a path leads to nothing watched, so it need not
  // be looked up, until the sandbox has links that the image did not bring.
  bool IsLibraryBytecode(std::string_view path) const;
  void ExpectNewLinks() { trusts_libraries_ = false; }

  // `path` is absolute and normal, or empty.
  std::optional<WatchedPath> Match(const std::string& path) const;

  // The topmost watched files and folders that exist below `folder`. No link is followed.
  std::vector<WatchedPath> FindBelow(const std::string& folder) const;

 private:
  PathSet all_;
  // Each held call finds the processor's caches cold, so most paths are settled by these two alone.
  std::bitset<256> initials_;  // Of the patterns that start with a plain letter.
  PathSet others_;
  std::vector<std::string> patterns_;
  std::atomic<bool> trusts_libraries_ = true;
};

}  // namespace baton::guest
