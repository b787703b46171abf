// Trees of files that are read as if their top were the root, so that no link or ".." leads out of them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sandbox/oci/streams.h"

namespace baton::oci {

// Devices, sockets and FIFOs are left out of every tree.
struct Entry {
  enum Kind { kFolder, kFile, kLink };

  Kind kind = kFolder;
  uint32_t mode = 0755;
  int64_t mtime = 0;
  std::string target;  // Of a link.
  FilePart content;
  std::string inode;  // Files that have the same one, unless it is empty, are hard links.
};

// A path in a tree has no "." or "..", and no slash at either end. The root is "".
using Entries = std::map<std::string, Entry>;

std::string TreePath(std::string_view path);
std::string JoinPath(std::string_view folder, std::string_view name);
// The folder and the last name.
std::pair<std::string, std::string> SplitPath(std::string_view path);

// Empty if nothing is there. It is given only paths that pass through no link.
using Lookup = absl::FunctionRef<absl::StatusOr<std::optional<Entry>>(const std::string& path)>;

// `path` with every link followed. It need not exist.
absl::StatusOr<std::string> FollowLinks(std::string_view path, Lookup find);

// Not thread-safe.
class FileTree {
 public:
  enum Visibility { kShown, kHidden, kShownIfNotEmpty };
  using Filter = std::function<Visibility(const std::string& path)>;

  static FileTree OfFolder(std::filesystem::path folder, Filter filter = nullptr);
  // What an overlay would show. Bottom first.
  static FileTree OfLayers(const std::vector<std::filesystem::path>& layers);

  // These follow no link.
  absl::StatusOr<std::optional<Entry>> Find(const std::string& path);
  absl::StatusOr<Entries> List(const std::string& folder);  // By name.
  absl::StatusOr<Entries> Walk(const std::string& folder);  // By path within it.

  absl::StatusOr<std::string> Follow(std::string_view path);

 private:
  using Roots = std::vector<std::filesystem::path>;

  absl::StatusOr<std::optional<Entry>> FindUnfiltered(const std::string& path);
  absl::StatusOr<const Roots*> RootsOf(const std::string& folder);

  bool is_overlay_ = false;
  Filter filter_;
  std::map<std::string, Roots> folders_;  // The layers that contribute to each folder seen so far, top first.
};

}  // namespace baton::oci
