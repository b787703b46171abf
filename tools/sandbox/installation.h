// Where this installation keeps what sandboxes are made from.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"

namespace baton::sandbox {

struct Platform;

std::filesystem::path GuestProgram();
std::filesystem::path BaseImageFolder();

// For sandboxes that this process runs itself, and whose files are not recorded. See container::Host::Open.
absl::StatusOr<Platform> OpenLocalPlatform();

}  // namespace baton::sandbox
