#include "tools/bench/sandbox/bench_node.h"

#include <grpcpp/channel.h>

#include <csignal>
#include <utility>

#include "base/layout.h"

namespace baton {
namespace {

proto::SandboxRef RefTo(const std::string& id) {
  proto::SandboxRef sandbox;
  sandbox.set_id(id);
  return sandbox;
}

absl::StatusOr<proto::ExecResult> Succeeded(absl::StatusOr<proto::ExecResult> result) {
  if (!result.ok() || result->exit_code() == 0) return result;
  return absl::InternalError("a command of the benchmark failed: " + result->output());
}

}  // namespace

proto::Command ScriptCommand(std::string script) {
  proto::Command command;
  command.set_script(std::move(script));
  return command;
}

proto::Command ProgramCommand(const std::vector<std::string>& argv) {
  proto::Command command;
  command.mutable_argv()->Add(argv.begin(), argv.end());
  return command;
}

absl::StatusOr<std::unique_ptr<BenchNode>> BenchNode::Start() {
  std::unique_ptr<BenchNode> node(new BenchNode());
  const fs::path& folder = node->folder_.path();
  ASSIGN_OR_RETURN(
      Subprocess process,
      Subprocess::Spawn({.argv = {SiblingProgram("baton-sandbox"), "node", "--socket", folder / "socket", "--state",
                                  node->state(), "--blobs", folder / "blobs", "--idle-seconds", "3600"}}));
  node->process_.emplace(std::move(process));
  return node;
}

BenchNode::~BenchNode() {
  if (!process_) return;
  process_->Signal(SIGTERM);
  process_->Wait();
}

BenchNode::Stub& BenchNode::stub() {
  std::call_once(dialled_, [this] { stub_.emplace(Dial("unix:" + (folder_.path() / "socket").string())); });
  return *stub_;
}

absl::Status BenchNode::Create(const std::string& id, const proto::SandboxSpec& spec) {
  proto::CreateSandboxRequest request;
  *request.mutable_sandbox() = RefTo(id);
  *request.mutable_spec() = spec;
  return CallDaemon(stub(), &Stub::Create, request).status();
}

absl::StatusOr<proto::ExecResult> BenchNode::Exec(const std::string& id, const proto::Command& command) {
  proto::ExecRequest request;
  *request.mutable_sandbox() = RefTo(id);
  request.set_call_id(std::to_string(++serial_));
  *request.mutable_command() = command;
  return Succeeded(CallDaemon(stub(), &Stub::Exec, request));
}

absl::Status BenchNode::Destroy(const std::string& id) {
  return CallDaemon(stub(), &Stub::Destroy, RefTo(id)).status();
}

absl::Status BenchNode::RunOnce(const proto::Command& command) {
  proto::RunOnceRequest request;
  *request.mutable_command() = command;
  return Succeeded(CallDaemon(stub(), &Stub::RunOnce, request)).status();
}

absl::Status BenchNode::SetPaused(const std::string& id, bool paused) {
  proto::PauseRequest pause;
  pause.add_ids(id);
  proto::UpdateSandboxRequest wake;
  *wake.mutable_sandbox() = RefTo(id);
  wake.set_wake(true);
  return paused ? CallDaemon(stub(), &Stub::Pause, pause).status() : CallDaemon(stub(), &Stub::Update, wake).status();
}

absl::Status BenchNode::RunInKeptSandbox(const proto::Command& command) {
  const std::string id = std::to_string(++serial_);
  RETURN_IF_ERROR(Create(id));
  RETURN_IF_ERROR(Exec(id, command).status());
  return Destroy(id);
}

}  // namespace baton
