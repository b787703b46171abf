#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sandbox/image/manifest.h"

namespace baton::image {

// The next 1 to `max_bytes` bytes of a layer's data.
using NextData = absl::FunctionRef<absl::StatusOr<std::string_view>(int64_t max_bytes)>;

// Each creates `path`, in a folder that nobody else writes, and returns about how much of the disk it took. The layer
// has passed CheckEntries.

// As a lower layer of an overlay with `userxattr`. It belongs to `owner` if this process can give files to that user.
absl::StatusOr<int64_t> UnpackTree(const proto::Layer& layer, NextData next, const std::filesystem::path& path,
                                   std::optional<uint32_t> owner = std::nullopt);

// As one file.
absl::StatusOr<int64_t> UnpackData(const proto::Layer& layer, NextData next, const std::filesystem::path& path);

}  // namespace baton::image
