// The commands that start, continue and interrupt a run. Each returns its exit code.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/record/run_folder.h"

namespace baton {

struct StartOptions {
  std::string out;  // Empty: a new folder under runs/.
  std::vector<std::string> overrides;
  bool json = false;
  bool dry_run = false;  // These two are for a cluster.
  bool detach = false;
};

absl::StatusOr<int> StartCommand(const std::string& job_file, bool train, const StartOptions& options);
absl::StatusOr<int> BranchCommand(const RunFolder& parent, std::optional<int64_t> step, const StartOptions& options);
absl::StatusOr<int> ResumeCommand(const RunFolder& folder, const StartOptions& options);
absl::StatusOr<int> PreemptCommand(const RunFolder& folder, bool only_workers, bool json);
absl::StatusOr<int> StopCommand(const RunFolder& folder, bool json);

// Becomes a worker of a running job, and returns only if it cannot.
absl::StatusOr<int> WorkerCommand(const RunFolder& folder, const std::string& roles, const std::string& url);

}  // namespace baton
