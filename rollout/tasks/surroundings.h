// A task's `image`, `layers` and `network`.
#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace baton {

// Images that are written as paths become absolute, with relative ones under `folder`. Nothing is looked up.
absl::Status ReadSurroundings(const Json& row, const std::filesystem::path& folder, proto::Task& task);

// Makes the relative paths in "image" and "layers" start at `folder`.
void AnchorImages(const std::filesystem::path& folder, Json& row);

}  // namespace baton
