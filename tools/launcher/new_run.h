// Checking a job, and making its run's folder.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"
#include "tools/launcher/run_lock.h"

namespace baton {

// Fetches the model, and reads and checks everything that the job names. Nothing is written but the model's cache
// and the tasks' images.
absl::StatusOr<RunInputs> PrepareRun(proto::Job job, proto::Run::Kind kind);

// The part of that which concerns the model.
absl::Status PrepareModel(RunInputs& inputs);

// InvalidArgument if the folder holds anything, since a run is never overwritten.
absl::Status CheckUnused(const RunFolder& folder);

// "runs/NAME", or "runs/NAME-2" and so on if that is taken, where NAME is the job file's.
RunFolder DefaultRunFolder(const std::filesystem::path& job_file);

// Makes the folder, which becomes a run once the caller has created its ledger.
absl::StatusOr<RunLock> LockNewRun(const RunFolder& folder);

// For a job whose sandboxes are virtual machines: fetches QEMU, and warns if they are emulated.
absl::Status PrepareMachines(const RunInputs& inputs);

}  // namespace baton
