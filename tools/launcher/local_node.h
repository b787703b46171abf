// A run's sandbox node on this machine.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/subprocess.h"
#include "rollout/record/run_folder.h"

namespace baton {

// The node outlives its launcher, so that a resumed run finds its sandboxes as they were.
class LocalNode {
 public:
  static absl::StatusOr<LocalNode> FindOrStart(const RunFolder& folder);

  pid_t pid() const { return pid_; }
  std::string address() const;

  // A private folder with a short path, for the run's sockets and the sandboxes' scratch space.
  const std::filesystem::path& runtime_folder() const { return runtime_; }

  // Waits for a node that has been told to shut down, and removes the runtime folder.
  void CleanUpAfterShutdown();

 private:
  LocalNode(std::filesystem::path runtime, pid_t pid, std::optional<Subprocess> child)
      : runtime_(std::move(runtime)), pid_(pid), child_(std::move(child)) {}

  std::filesystem::path runtime_;
  pid_t pid_;
  std::optional<Subprocess> child_;  // Empty if an earlier launcher started it.
};

}  // namespace baton
