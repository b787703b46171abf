#pragma once

#include <filesystem>

#include "absl/status/statusor.h"

namespace baton {

// `baton init`: writes a job file and a task file into `folder`, both or neither. InvalidArgument if either exists.
absl::StatusOr<int> InitCommand(const std::filesystem::path& folder, bool json);

}  // namespace baton
