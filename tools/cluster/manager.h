// What Slurm or Kubernetes is asked to run, and how it is asked.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/job.pb.h"

namespace baton {

// One unit of scheduling: a Slurm job, or a Kubernetes Job.
struct PlannedRole {
  enum class Kind { kCoordinator, kSandbox, kInference, kTrainer };

  Kind kind = Kind::kCoordinator;
  std::string name;                 // "coordinator", "sandbox-0", "inference-1" or "trainer".
  int ranks = 1;                    // Copies of `command`, which are of no use unless all run.
  proto::Job::Resources resources;  // For each rank. `devices` is set.
  // It finds its rank in $SLURM_PROCID or $JOB_COMPLETION_INDEX, and takes SIGTERM as notice. It exits with 0 when the
  // run has no more use for it, with 75 when it should be started again, and otherwise has failed.
  std::vector<std::string> command;
  bool runs_sandboxes = false;

  // Of the job file, under `launcher`.
  const char* table() const {
    return std::array{"coordinator", "sandbox", "inference", "trainer"}[static_cast<int>(kind)];
  }
  bool preemptible() const { return kind == Kind::kInference || kind == Kind::kTrainer; }
};

struct ClusterPlan {
  std::filesystem::path run_folder;  // Absolute, and the same on every host.
  std::string name;                  // A DNS label of at most 40 bytes, which differs between runs' folders.
  proto::Job::Launcher settings;
  absl::Duration notice;          // What a role needs between SIGTERM and SIGKILL.
  bool ranks_may_spread = false;  // Otherwise a role's ranks listen on loopback, and must share a host.
  std::vector<PlannedRole> roles;
};

struct SubmittedRole {
  std::string name;
  bool running = false;  // Otherwise it waits in a queue.
  std::string detail;    // The manager's id for it, and why it waits.
};

// It keeps no state: a run's roles are found again by the plan's name, from any host.
class ClusterManager {
 public:
  virtual ~ClusterManager() = default;

  // What Submit would send, without contacting anything. InvalidArgument, naming the key, if a setting cannot be used.
  virtual absl::StatusOr<std::string> Describe(const ClusterPlan& plan) const = 0;

  // Call it after Cancel. After an error, some of the roles may have been submitted.
  virtual absl::Status Submit(const ClusterPlan& plan) const = 0;

  // The roles that wait or run, or that will be started again. Unavailable if the manager does not answer.
  virtual absl::StatusOr<std::vector<SubmittedRole>> List(const ClusterPlan& plan) const = 0;

  // Where a role that has ended wrote its output, and how that ends. Cancel may discard it.
  virtual std::string LastOutput(const ClusterPlan& plan, const std::string& role) const = 0;

  // Withdraws every role that has the plan's name, and gives notice to those that run. It does not wait for them.
  virtual absl::Status Cancel(const ClusterPlan& plan) const = 0;
};

std::unique_ptr<ClusterManager> NewSlurm();
std::unique_ptr<ClusterManager> NewKubernetes();

}  // namespace baton
