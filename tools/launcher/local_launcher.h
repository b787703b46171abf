// Runs a job's processes on this machine.
#pragma once

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "tools/launcher/run_lock.h"

namespace baton {

// Starts the sandbox node, the coordinator and, if the job has a model, one worker with every role. Returns the job's
// exit code once the coordinator has ended. SIGTERM, SIGINT and SIGHUP preempt the job. The coordinator and the worker
// die with this process. `folder` must be absolute.
absl::StatusOr<int> LaunchLocally(const RunFolder& folder, const proto::Run& run, const RunLock& lock);

}  // namespace baton
