// Making and removing folder trees, as root. No process of a sandbox may be able to change them meanwhile.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/confined/image_plan.h"

namespace baton::confined {

// The last name of `path` must not be a link.
absl::StatusOr<UniqueFd> OpenFolder(int parent, const std::string& path);

// Whatever the umask.
absl::StatusOr<UniqueFd> MakeFolder(int parent, const std::string& path, mode_t mode, uid_t owner);

absl::StatusOr<std::vector<std::string>> ListNames(int folder);

// Follows no link, and copes with any depth. Nothing need be there.
absl::Status RemoveTree(int parent, const std::string& name);

// No copy is setuid or setgid. If `owner` is root, everyone can read the copies and no one else can write them.
absl::Status CopyEntries(const std::vector<ImageEntry>& entries, int root, uid_t owner);

// Fills the empty folder `target` with new folders of root's, and hard links to everything else below `source`.
absl::Status LinkTree(int source, int target);

}  // namespace baton::confined
