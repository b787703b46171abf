// Where a Harbor task's sandboxes, verifier and oracle differ from those of other tasks.
#pragma once

#include "absl/status/statusor.h"
#include "proto/sandbox.pb.h"
#include "proto/task.pb.h"

namespace baton {

// Gives `spec` the machine's limits, variables and working directory, and Harbor's /logs.
void UseMachine(const proto::TaskMachine& machine, proto::SandboxSpec& spec);

// Adds the tests, the variables and fresh reward files, which none of the agent's processes can write.
void AddHarborVerifier(const proto::Task& task, proto::Command& command);

// From what such a command read. Aborted if there is none: the exit status says nothing.
absl::StatusOr<double> ReadHarborReward(const proto::HarborTask& harbor, const proto::ExecResult& result);

void AddSolutionFiles(const proto::HarborTask& harbor, proto::Command& command);

}  // namespace baton
