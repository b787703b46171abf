#include "tools/cli/replay_command.h"

#include <grpcpp/channel.h>
#include <unistd.h>

#include <cstdio>

#include "absl/strings/numbers.h"
#include "base/blocking_call.h"
#include "base/json.h"
#include "base/status.h"
#include "base/text.h"
#include "proto/sandbox.grpc.pb.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/room.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/tools.h"
#include "tools/launcher/local_node.h"

namespace baton {
namespace {

constexpr uint64_t kEpoch = 1;
constexpr double kTimeToLiveSeconds = 30;  // So that little stays behind if we are killed.
constexpr absl::Duration kNodeAllowance = absl::Minutes(10);

struct Diverged {
  const RecordedCommand* recorded = nullptr;
  proto::ExecResult replayed;
  std::string reason;
};

absl::StatusOr<std::optional<Diverged>> Replay(proto::SandboxSpec spec, const std::vector<RecordedCommand>& commands,
                                               LocalNode& node) {
  RETURN_IF_ERROR(node.EnsureRunning());
  using Stub = proto::SandboxNode::Stub;
  const std::unique_ptr<Stub> stub = proto::SandboxNode::NewStub(Dial(node.address()));
  proto::CreateSandboxRequest create;
  create.mutable_sandbox()->set_epoch(kEpoch);
  create.mutable_sandbox()->set_id("replay");
  *create.mutable_spec() = std::move(spec);
  create.mutable_spec()->set_ttl_seconds(kTimeToLiveSeconds);
  const auto try_to_create = [&] { return CallAndWait(*stub, &Stub::Create, create, kNodeAllowance).status(); };
  RETURN_IF_ERROR(WaitForRoom(try_to_create));
  for (const RecordedCommand& recorded : commands) {
    proto::ExecRequest request;
    *request.mutable_sandbox() = create.sandbox();
    request.set_call_id(absl::StrCat("replay-", &recorded - commands.data()));
    *request.mutable_command() = recorded.command;
    const absl::Duration patience = absl::Seconds(recorded.command.timeout_seconds()) + kNodeAllowance;
    ASSIGN_OR_RETURN(proto::ExecResult result, CallAndWait(*stub, &Stub::Exec, request, patience));
    result = AsRecorded(recorded, std::move(result));
    if (std::optional<std::string> reason = Divergence(recorded, result)) {
      return Diverged{&recorded, std::move(result), *std::move(reason)};
    }
  }
  return std::nullopt;
}

void Print(const std::string& id, size_t commands, const std::optional<Diverged>& diverged, bool json) {
  Json document = {{"rollout", id}, {"commands", commands}, {"diverged_at", nullptr}};
  std::string text = absl::StrCat("rollout ", id, ": all ", commands, " commands gave their recorded outcomes");
  if (diverged) {
    const RecordedCommand& recorded = *diverged->recorded;
    const auto outcome = [](const proto::ExecResult& result) {
      return Json{{"output", result.output()}, {"exit_code", result.exit_code()}};
    };
    document["diverged_at"] = recorded.turn;
    document.update({{"reason", diverged->reason},
                     {"command", recorded.command.script()},
                     {"recorded", outcome(*recorded.result)},
                     {"replayed", outcome(diverged->replayed)}});
    text = absl::StrCat("rollout ", id, ": ", diverged->reason, "\n$ ", recorded.command.script(), "\nrecorded:\n",
                        DescribeResult(*recorded.result), "\nreplayed:\n", DescribeResult(diverged->replayed));
  }
  std::puts((json ? DumpJson(document) : EscapeForTerminal(text)).c_str());
}

}  // namespace

absl::StatusOr<int> ReplayCommand(const RunFolder& folder, const std::string& rollout_id, bool json) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Ledger> ledger, Ledger::OpenToRead(folder.ledger()));
  ASSIGN_OR_RETURN(const proto::Run run, ledger->ReadRun());
  ASSIGN_OR_RETURN(const proto::Progress progress, ledger->ReadProgress());
  uint64_t id = 0;
  if (!absl::SimpleAtoi(rollout_id, &id) || id >= progress.position().next_rollout()) {
    return BadInput(folder.root.string(), " has no rollout \"", rollout_id, "\"; its ",
                    progress.position().next_rollout(), " rollouts are numbered from 0");
  }
  ASSIGN_OR_RETURN(const Rollout rollout, ReadRollout(*ledger, id));
  ASSIGN_OR_RETURN(proto::RunTask task, ledger->ReadTask(rollout.dispatched.task()));
  CompleteFromRun(run, *task.mutable_task());
  std::vector<RecordedCommand> commands = RecordedCommands(run.job(), task.task(), rollout);
  for (RecordedCommand& recorded : commands) recorded.command.set_record_changes(false);

  ASSIGN_OR_RETURN(const std::filesystem::path runtime, RuntimeFolder(folder, absl::StrCat("replay ", ::getpid())));
  LocalNode node(runtime, runtime / "blobs", ServiceLink::Of(run.job()));
  proto::SandboxSpec spec = TaskSandbox(run.job(), task.task());
  MakeRoomFor(rollout.setup_layer, spec);
  const absl::StatusOr<std::optional<Diverged>> diverged = Replay(std::move(spec), commands, node);
  const absl::Status freed = node.ShutDown(kEpoch);
  RETURN_IF_ERROR(diverged.status());
  RETURN_IF_ERROR(freed);
  Print(rollout_id, commands.size(), *diverged, json);
  return 0;
}

}  // namespace baton
