// What a rollout runs in its sandbox. Each command follows from the record, so asking again asks for the same thing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"
#include "rollout/record/rollout.h"

namespace baton {

// Opens `rules`, which are one phase's, and closes the others from this command on. Does nothing without a network.
void EnterPhase(const proto::Task& task, const google::protobuf::RepeatedPtrField<std::string>& rules,
                proto::Command& command);

// For all of an episode's commands.
double AgentSeconds(const proto::Job& job, const proto::Task& task);

proto::Command SetupCommand(const proto::Task& task);
bool SetupFailed(const proto::ExecResult& setup);

// Whether the result's changes are all that its command left behind: no process, and no file that they cannot hold.
bool IsFullyRecorded(const proto::ExecResult& result);

// `seconds_used`: by the agent's earlier commands. The error for a malformed call is worded for the model.
absl::StatusOr<proto::Command> CallCommand(const proto::Job& job, const proto::Task& task, const proto::Call& call,
                                           double seconds_used);

// What stands for the result of a call that CallCommand refused.
proto::ExecResult MalformedCallResult(const absl::Status& refusal);

struct RecordedCommand {
  int turn = 0;  // Its index in an exported rollout's `turns`; -1 for the task's setup.
  proto::Command command;
  const proto::ExecResult* result = nullptr;  // Points into the rollout.
  const proto::Job::Agent* limits = nullptr;  // Points into the job. Null for the setup and for a harness.
  const proto::HarnessStep* step = nullptr;   // Points into the rollout, for a harness.
};

// Those that reached the sandbox and have a result, in order.
std::vector<RecordedCommand> RecordedCommands(const proto::Job& job, const proto::Task& task, const Rollout& rollout);

// What the record would have held, had the command given `replayed` the first time.
proto::ExecResult AsRecorded(const RecordedCommand& recorded, proto::ExecResult replayed);

// How running a command again differed from its record in what the agent could see, if it did: "when turn 2 ran again,
// it timed out". `replayed` comes from AsRecorded.
std::optional<std::string> Divergence(const RecordedCommand& recorded, const proto::ExecResult& replayed);

}  // namespace baton
