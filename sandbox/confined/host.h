// Sandboxes made of what is left to root inside an unprivileged container: no namespaces, and no mounts.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "sandbox/container/backend.h"

namespace baton::confined {

// For a process to which containers have been refused. Call it once, before the process has threads.
absl::StatusOr<std::unique_ptr<container::Backend>> OpenHost(const std::filesystem::path& guest_program);

}  // namespace baton::confined
