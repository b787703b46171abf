// The commands that read a run's record, whether the run is live or dead. Each returns its exit code.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"
#include "rollout/report/summary.h"

namespace baton {

struct ExportOptions {
  std::string format = "jsonl";
  std::string out;  // A folder. Empty: standard output.
};

absl::StatusOr<RunSummary> ReadSummary(const RunFolder& folder, bool live);

absl::StatusOr<int> StatusCommand(const RunFolder& folder, bool json);
absl::StatusOr<int> ExportCommand(const RunFolder& folder, const ExportOptions& options, bool json);
absl::StatusOr<int> VerifyCommand(const RunFolder& folder, bool json);

}  // namespace baton
