// Runs a job's processes on this machine.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/launcher/run_lock.h"

namespace baton {

// Starts the sandbox node, the coordinator and the workers, replaces those that die, and returns the job's exit code.
// QueueSignals must have been called: SIGTERM, SIGINT and SIGHUP preempt the job. The coordinator and the workers die
// with this process. `folder` must be absolute.
absl::StatusOr<int> LaunchLocally(const RunFolder& folder, const proto::Run& run, const RunLock& lock);

// Ends the run's sandboxes and its node, if it has any on this machine. The caller holds the run's lock.
absl::Status FreeSandboxes(const RunFolder& folder);

// Where workers reach the run's coordinator.
absl::StatusOr<std::string> CoordinatorAddress(const RunFolder& folder);

}  // namespace baton
