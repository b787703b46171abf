// The commands that show how a live or dead run is doing. Each returns its exit code.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton {

struct UiOptions {
  std::string host = "127.0.0.1";
  std::optional<int> port;
  std::string tls_cert;
  std::string tls_key;
};

// Serves until it is told to stop.
absl::StatusOr<int> UiCommand(const RunFolder& folder, const UiOptions& options, bool json);

absl::StatusOr<int> DiagnoseCommand(const RunFolder& folder, bool json);

}  // namespace baton
