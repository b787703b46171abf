#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace baton::image {

// Whether the kernel has EROFS, and lets this process mount it. `folder` exists, and is left as it is.
absl::Status CheckErofs(const std::filesystem::path& folder);

// Mounts an index with its data, which is empty if it has none. From then on the mount itself keeps both files open.
absl::Status MountErofs(const std::filesystem::path& index, const std::filesystem::path& data,
                        const std::filesystem::path& folder);

}  // namespace baton::image
