// Reading a job file, and what follows from its keys.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "proto/ledger.pb.h"
#include "proto/worker.pb.h"
#include "rollout/record/run_folder.h"

namespace baton {

// Reads `path`, applies the "a.b=value" overrides, whose paths are relative to the working directory, and fills in the
// defaults. Paths come back absolute. Every failure is InvalidArgument.
absl::StatusOr<proto::Job> LoadJob(const std::filesystem::path& path, const std::vector<std::string>& overrides,
                                   proto::Run::Kind kind);

// Applies overrides to a job that has been loaded, and checks it again. `source` names it in errors.
absl::Status OverrideJob(const std::vector<std::string>& overrides, proto::Run::Kind kind, const std::string& source,
                         proto::Job& job);

// Checks that the data sets' weights leave something to train on.
absl::Status CheckWeights(const proto::Run& run);

bool NeedsModel(const proto::Job& job);
bool HasWarmStart(const proto::Job& job);

// Supervised batches before RL, and RL steps. Both are 0 for a run that only evaluates.
int64_t WarmStartSteps(const proto::Run& run);
int64_t TrainSteps(const proto::Run& run);

// How many of `updates` committed batches were RL steps.
int64_t StepAt(const proto::Run& run, int64_t updates);

proto::Sampling SamplingFor(const proto::Job& job, bool held_out);

proto::WorkerSpec WorkerSpecFor(const proto::Run& run, const RunFolder& folder);

}  // namespace baton
