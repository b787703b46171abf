// A task's `images`.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace baton {

// Each is a data URL, or a path relative to `folder`, and must decode in full.
absl::Status ReadPromptImages(const Json& row, const std::filesystem::path& folder, proto::Task& task);

}  // namespace baton
