// What an overlay would make of an image's layers, and which parts of that sandboxes can share.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::confined {

// A folder, a regular file or a symbolic link.
struct ImageEntry {
  std::string path;    // Relative to the root.
  std::string source;  // The file that has its content, or a link's target.
  mode_t mode = 0;     // With its type.
  int64_t size = 0;
  timespec modified{};
};

// In each list, a folder comes before what it holds.
struct ImagePlan {
  std::vector<ImageEntry> copied;  // For each sandbox, which may change it. It has /workspace and /tmp, and no /dev.
  int64_t copied_bytes = 0;
  std::vector<ImageEntry> shared;  // Big system folders, such as /usr, which are read-only.
  std::vector<std::string> shared_folders;
  std::string shared_key;  // The same for plans that share the same files, since this boot.
};

// `layers` go bottom first, and may be hostile: no link in them is followed. Special files are left out.
absl::StatusOr<ImagePlan> PlanImage(const std::vector<std::filesystem::path>& layers);

}  // namespace baton::confined
