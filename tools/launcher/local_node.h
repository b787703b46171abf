// A sandbox node on this machine.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/process_handle.h"
#include "base/subprocess.h"
#include "rollout/record/run_folder.h"

namespace baton {

// A private folder with a short path, for a run's sockets and its sandboxes' state. It may not exist yet. A socket's
// path is limited to 107 bytes, so this cannot be in the run's folder. It is named after that folder and `purpose`, so
// that a resumed run finds its node again and a copied one does not.
absl::StatusOr<std::filesystem::path> RuntimeFolder(const RunFolder& folder, std::string_view purpose = "");

// The node outlives its launcher, so that a resumed run finds its sandboxes as they were.
class LocalNode {
 public:
  LocalNode(std::filesystem::path runtime, std::filesystem::path blobs)
      : runtime_(std::move(runtime)), blobs_(std::move(blobs)) {}

  // Finds the node, or starts one, which adopts the sandboxes of the one before.
  absl::Status EnsureRunning();

  bool HasEnded() const { return !process_ || process_->HasEnded(); }
  pid_t pid() const { return pid_; }
  std::string address() const;

  // Destroys every sandbox, ends the node and removes the runtime folder, if there is one. `epoch` is the latest that
  // the node may have seen.
  absl::Status ShutDown(uint64_t epoch);

 private:
  absl::Status Spawn();
  absl::Status AskToShutDown(uint64_t epoch) const;

  std::filesystem::path runtime_;
  std::filesystem::path blobs_;
  pid_t pid_ = 0;
  std::optional<ProcessHandle> process_;
  std::optional<Subprocess> child_;  // Empty if an earlier launcher started it.
};

}  // namespace baton
