// Sandboxes made of what is left to root inside an unprivileged container: no namespaces, and no mounts.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "sandbox/container/backend.h"

namespace baton::confined {

// The `limit` of the shortcoming which says that sandboxes are confined. Containers have none such.
inline constexpr std::string_view kIsolationLimit = "isolation";

// For a process to which containers have been refused. Call it once, before the process has threads. The error
// names the remedies.
absl::StatusOr<std::unique_ptr<container::Backend>> OpenHost(const std::filesystem::path& guest_program);

}  // namespace baton::confined
