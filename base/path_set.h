// Sets of paths, given as patterns.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace baton {

// Patterns are absolute. Within a name, `*`, `?` and `[...]` work as in the shell, and also match a leading dot. A name
// that is `**` stands for any number of folders. A pattern covers everything below what it matches, and also the path
// that is spelled like it.
class PathSet {
 public:
  PathSet() = default;
  explicit PathSet(const std::vector<std::string>& patterns);

  // `path` is absolute and normal.
  bool Covers(std::string_view path) const;

  // Whether `folder` is covered, or something below it could be.
  bool MayCoverBelow(std::string_view folder) const;

  bool empty() const { return patterns_.empty(); }

 private:
  std::vector<std::vector<std::string>> patterns_;
};

// A pattern as a user wrote it, made absolute. A wildcard with no slash, such as "test_*.py", applies at any depth.
std::string AbsolutePattern(std::string_view pattern, std::string_view folder);

// `path` as seen from `folder`, without ".", ".." or empty names. "~" is "/root". No link is followed.
std::string AbsolutePath(std::string_view path, std::string_view folder);

}  // namespace baton
