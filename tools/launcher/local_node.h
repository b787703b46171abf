// A sandbox node on this machine, or the proxy that stands in for one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/process_handle.h"
#include "base/subprocess.h"
#include "proto/job.pb.h"
#include "rollout/record/run_folder.h"

namespace baton {

// A private folder with a short path, for a run's sockets and its sandboxes' state. It may not exist yet. A socket's
// path is limited to 107 bytes, so this cannot be in the run's folder. It is named after that folder and `purpose`, so
// that a resumed run finds its node again and a copied one does not.
absl::StatusOr<std::filesystem::path> RuntimeFolder(const RunFolder& folder, std::string_view purpose = "");

// A sandbox service, or none if `address` is empty.
struct ServiceLink {
  std::string address;
  std::string ca;  // A file of certificates to trust. Empty: the system's.
  // Where the proxy keeps its name at the service, for a run that moves between hosts. The proxy then ends with its
  // launcher, so that the next can have the folder. Empty: in the runtime folder.
  std::filesystem::path shared_state;

  static ServiceLink Of(const proto::Job& job) { return {job.sandbox().service(), job.sandbox().service_ca(), {}}; }
};

// The node outlives its launcher, so that a resumed run finds its sandboxes as they were.
class LocalNode {
 public:
  // With a `service`, the sandboxes are that service's.
  LocalNode(std::filesystem::path runtime, std::filesystem::path blobs, ServiceLink service)
      : runtime_(std::move(runtime)), blobs_(std::move(blobs)), service_(std::move(service)) {}

  // The `service` of the node that last used the folder.
  static ServiceLink ServiceAt(const std::filesystem::path& runtime);

  // Finds the node, or starts one, which adopts the sandboxes of the one before.
  absl::Status EnsureRunning();

  bool HasEnded() const { return !process_ || process_->HasEnded(); }
  pid_t pid() const { return pid_; }
  std::string address() const;

  // Destroys every sandbox, ends the node and removes the runtime folder, if there is one. `epoch` is the latest that
  // the node may have seen. A service that does not answer is left, with a warning, to let the sandboxes expire.
  absl::Status ShutDown(uint64_t epoch);

 private:
  absl::Status Spawn();
  absl::Status AskToShutDown(uint64_t epoch) const;
  absl::Status Dismiss(uint64_t epoch);
  void LeaveService(uint64_t epoch);

  std::filesystem::path runtime_;
  std::filesystem::path blobs_;
  ServiceLink service_;
  bool was_refused_ = false;  // The last proxy could not start.
  pid_t pid_ = 0;
  std::optional<ProcessHandle> process_;
  std::optional<Subprocess> child_;  // Empty if an earlier launcher started it.
};

}  // namespace baton
