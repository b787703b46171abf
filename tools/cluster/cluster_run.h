// Steering a run on a cluster, from any host that has its folder.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/cluster/manager.h"
#include "tools/cluster/submission.h"
#include "tools/launcher/local_node.h"
#include "tools/launcher/run_lock.h"

namespace baton {

// A run's latest submission, which may have ended.
class ClusterRun {
 public:
  ClusterRun(Submission submission, const RunFolder& folder, const proto::Run& run);

  // Empty if the run's launcher is the local one, or it has not been submitted.
  static absl::StatusOr<std::optional<ClusterRun>> Find(const RunFolder& folder, const proto::Run& run);

  // The lock is let go of, for the coordinator's role to take. After an error the run can be resumed.
  static absl::StatusOr<ClusterRun> Submit(const RunFolder& folder, const proto::Run& run, RunLock lock);

  // Those that the manager has, and those that it has lost. Empty with no manager.
  absl::StatusOr<std::vector<SubmittedRole>> Roles() const;
  std::vector<JobProcess> Processes() const { return submission_.RoleProcesses(); }

  // Then a role that is still queued will find nothing to do, and the manager need not be asked anything.
  bool HasEnded() const { return !submission_.IsActive() && !submission_.HasRoles(); }

  // Whether the coordinator's role will come although it is not there, given what Roles has said.
  bool AwaitsCoordinator(const std::vector<SubmittedRole>& roles) const;

  // Copies the job's progress to standard error until it ends, and returns its exit code. QueueSignals must have been
  // called: SIGINT and SIGTERM preempt the job, and SIGHUP leaves it running.
  absl::StatusOr<int> Follow() const;

  // As PreemptRun. All of the run's allocations are given back or, with `only_workers`, those of its workers.
  absl::Status Preempt(bool only_workers) const;

  // Ends the submission, gives the roles that run the time to leave, and cancels the others. A manager that does not
  // answer gets a warning: a role that starts later finds nothing to do.
  void Withdraw() const;

  // For a role that has ended the submission, since another may wait in a queue for days.
  void WithdrawOtherRoles(absl::Duration patience) const;

  // Those that a preempted run has left at a sandbox service. The caller holds the run's lock.
  absl::Status FreeSandboxes() const;

 private:
  RunFolder folder() const { return {plan_.run_folder}; }
  void AwaitRoles(absl::Duration patience) const;
  absl::StatusOr<int> Outcome() const;

  Submission submission_;
  ClusterPlan plan_;
  ServiceLink service_;
  std::shared_ptr<const ClusterManager> manager_;
  uint64_t followed_from_ = 0;  // In the job's log.
};

}  // namespace baton
