// The launcher's part in a job whose trainer is a program of the user's.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/subprocess.h"
#include "base/unique_fd.h"
#include "proto/ledger.pb.h"
#include "rollout/record/run_folder.h"

namespace baton {

// What runs trainer.command as one worker.
std::vector<std::string> TrainerCommand(const RunFolder& folder, const proto::Run& run);

// The log holds the user's own output, so each start adds to it, under a line with the time.
absl::StatusOr<UniqueFd> ContinueTrainerLog(const RunFolder& folder);

// The end of what the command has printed since its latest start.
std::string TrainerLastWords(const RunFolder& folder);

// Whether every step and evaluation is recorded, so that a trainer may have been told to leave.
bool IsTrainingOver(const RunFolder& folder, const proto::Run& run);

// A finished job waits for what the command does after its loop, such as an upload, until worker.stall_seconds pass or
// a signal comes. QueueSignals must have been called.
void AwaitTrainerCommand(Subprocess& command, const RunFolder& folder, const proto::Run& run);

}  // namespace baton
