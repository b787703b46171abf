// Running a task's verifier, and reading its verdict.
#pragma once

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

double VerifierSeconds(const proto::Job& job, const proto::Task& task);

// Lays down fresh /tests, answer and reward paths, and runs the verifier in a new shell. With `untouched`, the agent's
// answer is left out.
proto::Command VerifyCommand(const proto::Job& job, const proto::Task& task, const Rollout& rollout, bool untouched);

// Whether a verifier's tests or reward could be at `path`, ours or by Harbor's convention.
bool IsVerifierPath(std::string_view path);

// The reward that a run of VerifyCommand gives. The error says how the verifier failed to give one.
absl::StatusOr<double> ReadReward(const proto::Task& task, const proto::ExecResult& result);

// The node may refuse a verifier's files, by the agent's doing or the task's. That is a result with no reward.
absl::StatusOr<proto::ExecResult> RefusalAsCrash(absl::StatusOr<proto::ExecResult> result);

// An image without a working shell crashes at any command, and that is the task's error. So where a task has its own,
// the agent is blamed for a crash only once this command has run on the untouched task.
proto::Command TrialCommand();
proto::Verdict CrashVerdict(const proto::Job& job, const std::optional<proto::ExecResult>& trial);

// `control`: if `result` gives no reward, the same verifier's on the untouched task, which shows whose fault that was.
proto::Verdict MakeVerdict(const proto::Task& task, proto::ExecResult result, std::optional<proto::ExecResult> control);

}  // namespace baton
