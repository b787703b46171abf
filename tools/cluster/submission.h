// How a run's roles, and commands on a login node, talk through the run's folder. docs/clusters.md lists the files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/run_identity.h"
#include "rollout/record/run_folder.h"
#include "tools/launcher/run_lock.h"

namespace baton {

// One `run` or `resume` on a cluster. Its marks are only ever added, so any number of hosts may write them.
class Submission {
 public:
  static constexpr int kUnreported = -1;

  // Ends the one before. The caller holds the run's lock.
  static absl::StatusOr<Submission> Begin(const RunFolder& folder);

  // Empty if the run has never been on a cluster.
  static absl::StatusOr<std::optional<Submission>> Latest(const RunFolder& folder);

  bool IsLatest() const;
  bool IsActive() const;
  bool WantsWorkers() const;
  // The first to end it says with which exit code: kUnreported if nobody has told the user of the Failure.
  absl::Status End(int exit_code) const;
  int ExitCode() const;
  absl::Status DismissWorkers() const;

  // By a role that cannot go on. The coordinator's role ends the job with it.
  absl::Status Fail(const absl::Status& cause) const;
  absl::Status Failure() const;

  // Of a worker that has lost its lease, for its role to kill it.
  absl::Status MarkStuck(const std::string& host, int64_t pid) const;
  bool IsStuck(const JobProcess& process) const;

  // The coordinator's role calls the first while it lives, so that the others can tell when it is gone for good.
  void ShowLife() const;
  absl::Duration TimeWithoutCoordinator() const;

  // Under this lock a role other than the coordinator's publishes its processes.
  absl::StatusOr<RunLock> Enter() const;
  bool HasRoles() const;
  std::vector<JobProcess> RoleProcesses() const;

  std::filesystem::path nodes() const { return own_folder() / "nodes"; }
  RunIdentity identity() const { return {ClusterFolder(folder_) / "private"}; }
  std::filesystem::path gateway_key() const { return identity().folder / "gateway-key"; }
  std::filesystem::path node_key() const { return identity().folder / "node-key"; }

  static std::filesystem::path ClusterFolder(const RunFolder& folder) { return folder.root / "cluster"; }
  static std::filesystem::path Log(const RunFolder& folder, const std::string& role) {
    return ClusterFolder(folder) / "logs" / (role + ".log");
  }

 private:
  Submission(RunFolder folder, int64_t number) : folder_(std::move(folder)), number_(number) {}

  std::filesystem::path own_folder() const;
  bool Has(const std::string& mark) const;

  RunFolder folder_;
  int64_t number_;
};

}  // namespace baton
