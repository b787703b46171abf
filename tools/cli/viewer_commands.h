// The commands that show how a live or dead run is doing. Each returns its exit code.
#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Serves until it is told to stop.
absl::StatusOr<int> UiCommand(const RunFolder& folder, std::optional<int> port, bool json);

absl::StatusOr<int> DiagnoseCommand(const RunFolder& folder, bool json);

}  // namespace baton
