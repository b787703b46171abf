#include "rollout/episode/commands.h"

#include <algorithm>

#include "base/status.h"
#include "rollout/episode/harbor_rules.h"
#include "rollout/episode/harness_commands.h"
#include "rollout/episode/image_output.h"
#include "rollout/episode/tools.h"

namespace baton {
namespace {

constexpr double kSetupSeconds = 600;
constexpr int64_t kMaxSetupOutput = 2048;
constexpr int kMalformedCallExitCode = 2;

}  // namespace

void EnterPhase(const proto::Task& task, const google::protobuf::RepeatedPtrField<std::string>& rules,
                proto::Command& command) {
  if (task.has_network()) *command.mutable_network()->mutable_allow() = rules;
}

double AgentSeconds(const proto::Job& job, const proto::Task& task) {
  return task.agent_seconds() > 0 ? task.agent_seconds() : job.agent().max_seconds();
}

proto::Command SetupCommand(const proto::Task& task) {
  proto::Command command;
  command.set_script(task.setup());
  command.set_timeout_seconds(kSetupSeconds);
  command.set_max_output_bytes(kMaxSetupOutput);
  command.set_record_changes(true);
  // A shell of its own, so that a `set -e` or a `cd` in it does not reach the agent.
  command.set_fresh_shell(true);
  EnterPhase(task, task.network().setup(), command);
  return command;
}

bool SetupFailed(const proto::ExecResult& setup) { return setup.exit_code() != 0 || setup.environment_crashed(); }

bool IsFullyRecorded(const proto::ExecResult& result) {
  return !result.background_processes() && result.unrecorded_paths().empty();
}

absl::StatusOr<proto::Command> CallCommand(const proto::Job& job, const proto::Task& task, const proto::Call& call,
                                           double seconds_used) {
  const proto::Job::Agent& limits = job.agent();
  ASSIGN_OR_RETURN(proto::Command command, CommandFor(task, call, /*from_model=*/limits.kind() == "shell"));
  command.set_timeout_seconds(std::min(limits.command_timeout(), AgentSeconds(job, task) - seconds_used));
  if (task.has_harbor() && !task.solution().empty() && command.script() == task.solution() &&
      (limits.kind() == "oracle" || limits.kind() == "script")) {
    AddSolutionFiles(task.harbor(), command);
    command.set_timeout_seconds(AgentSeconds(job, task) - seconds_used);
  }
  command.set_max_output_bytes(limits.max_output_bytes());
  command.set_record_changes(true);
  EnterPhase(task, task.network().agent(), command);
  return command;
}

proto::ExecResult MalformedCallResult(const absl::Status& refusal) {
  proto::ExecResult result;
  result.set_exit_code(kMalformedCallExitCode);
  result.set_output(refusal.message());
  return result;
}

std::vector<RecordedCommand> RecordedCommands(const proto::Job& job, const proto::Task& task, const Rollout& rollout) {
  std::vector<RecordedCommand> commands;
  if (rollout.setup) commands.push_back({.turn = -1, .command = SetupCommand(task), .result = &*rollout.setup});
  if (!rollout.harness_steps.empty()) {
    std::ranges::move(RecordedHarnessCommands(job, task, rollout), std::back_inserter(commands));
    return commands;
  }
  int first_entry = 0;
  double seconds = 0;
  for (const Turn& turn : rollout.turns) {
    for (int i = 0; i < std::ssize(turn.results); ++i) {
      absl::StatusOr<proto::Command> command = CallCommand(job, task, turn.reply.calls(i), seconds);
      if (command.ok()) {
        AllowImageOutput(job.agent(), *command);
        commands.push_back({first_entry + i, *std::move(command), &turn.results[i], &job.agent()});
      }
      seconds += turn.results[i].seconds();
    }
    first_entry += std::max(1, turn.reply.calls_size());
  }
  return commands;
}

proto::ExecResult AsRecorded(const RecordedCommand& recorded, proto::ExecResult replayed) {
  if (recorded.limits == nullptr) return replayed;
  return ResultEvent(*recorded.limits, std::move(replayed)).result();
}

std::optional<std::string> Divergence(const RecordedCommand& recorded, const proto::ExecResult& replayed) {
  const proto::ExecResult& first = *recorded.result;
  const bool is_setup = recorded.turn < 0;
  std::string difference;
  if (first.timed_out() != replayed.timed_out()) {
    difference = replayed.timed_out() ? "it timed out" : "it did not time out";
  } else if (first.environment_crashed() != replayed.environment_crashed()) {
    difference = replayed.environment_crashed() ? "the sandbox crashed" : "the sandbox did not crash";
  } else if (first.exit_code() != replayed.exit_code()) {
    difference = absl::StrCat("its exit code was ", replayed.exit_code(), ", not ", first.exit_code());
  } else if (recorded.step != nullptr) {
    difference = RequestDifference(*recorded.step, replayed).value_or("");
    if (difference.empty()) return std::nullopt;
  } else if (!is_setup && first.output() != replayed.output()) {
    difference = "its output was different";
  } else {
    return std::nullopt;
  }
  return absl::StrCat("when ", is_setup ? "the setup" : absl::StrCat("turn ", recorded.turn), " ran again, ",
                      difference);
}

}  // namespace baton
