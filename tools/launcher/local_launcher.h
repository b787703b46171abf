// Runs a job's processes on this machine.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/launcher/local_node.h"
#include "tools/launcher/run_lock.h"

namespace baton {

struct Setting {
  std::string address;  // Where workers reach the coordinator.
  ServiceLink service;
  bool is_cluster_role = false;        // Then the workers are started elsewhere.
  std::function<absl::Status()> tend;  // Called many times a second. An error fails the job.
  std::function<void()> on_notice;
  absl::Duration exit_allowance = absl::Seconds(60);  // For a preempted coordinator, beyond the workers' grace period.
};

// Starts the sandbox node, the coordinator and the workers, replaces those that die, and returns the job's exit code.
// QueueSignals must have been called: SIGTERM, SIGINT and SIGHUP preempt the job. The coordinator and the workers die
// with this process. `folder` must be absolute.
absl::StatusOr<int> Launch(const RunFolder& folder, const proto::Run& run, const RunLock& lock, const Setting& setting);

// The same, with everything on this machine, over Unix sockets.
absl::StatusOr<int> LaunchLocally(const RunFolder& folder, const proto::Run& run, const RunLock& lock);

// Ends the run's sandboxes and its node, if it has any on this machine. The caller holds the run's lock.
absl::Status FreeSandboxes(const RunFolder& folder);

// 0 if the ledger cannot be read.
uint64_t LatestEpoch(const RunFolder& folder);

// The caller holds the run's lock, and no coordinator is alive. A finished run stays so.
absl::Status RecordPreemption(const RunFolder& folder);
absl::Status RecordFailure(const RunFolder& folder, const absl::Status& cause);

}  // namespace baton
