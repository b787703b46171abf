#include "sandbox/testing/node_process.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <utility>

#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "base/rpc.h"
#include "base/status.h"
#include "proto/sandbox.grpc.pb.h"
#include "sandbox/container/guest_socket.h"

namespace baton::sandbox {
namespace {

using Stub = proto::SandboxNode::Stub;

template <typename Request, typename Reply>
absl::StatusOr<Reply> Call(const std::shared_ptr<grpc::Channel>& channel,
                           grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                           const Request& request, absl::Duration deadline = absl::Minutes(5)) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + deadline));
  Stub stub(channel);
  Reply reply;
  RETURN_IF_ERROR(FromGrpc((stub.*method)(&context, request, &reply)));
  return reply;
}

proto::SandboxRef Ref(const std::string& id, uint64_t epoch) {
  proto::SandboxRef sandbox;
  sandbox.set_id(id);
  sandbox.set_epoch(epoch);
  return sandbox;
}

}  // namespace

NodeProcess::NodeProcess(User user, std::vector<std::string> flags) : user_(user), flags_(std::move(flags)) {
  fs::create_directory(folder_.path() / "stage");
  if (user == User::kOrdinary) CHECK_EQ(::chown(folder_.path().c_str(), 65534, 65534), 0);
  Restart();
}

NodeProcess::~NodeProcess() {
  if (process_->Wait(absl::ZeroDuration()) == 128 + SIGKILL) Restart();  // To end its sandboxes.
  process_->Signal(SIGTERM);
  process_->Wait();
}

Subprocess NodeProcess::Spawn() const {
  const fs::path& folder = folder_.path();
  std::vector<std::string> argv = {
      "tools/sandbox/baton-sandbox", "node", "--socket", folder / "socket", "--state", state(), "--blobs", blobs()};
  if (user_ == User::kOrdinary) argv.insert(argv.begin(), {"sandbox/testing/as_ordinary_user.sh", folder / "stage"});
  argv.insert(argv.begin(), {"env", "BATON_FAULT_POINTS=" + folder.string()});
  argv.insert(argv.end(), flags_.begin(), flags_.end());
  absl::StatusOr<Subprocess> process = Subprocess::Spawn({.argv = argv});
  CHECK_OK(process);
  return *std::move(process);
}

void NodeProcess::Restart() {
  process_.emplace(Spawn());
  const fs::path socket = folder_.path() / "socket";
  // A channel that has failed once would wait a tenth of a second.
  while (!container::ConnectToGuest(socket).value_or(UniqueFd()).valid()) {
    const std::optional<int> exit_code = process_->Wait(absl::Milliseconds(2));
    if (!exit_code) continue;
    CHECK_EQ(*exit_code, 128 + SIGKILL) << "the node has exited";
    process_.emplace(Spawn());
  }
  const absl::MutexLock lock(mutex_);
  channel_.reset();
  channel_ = Dial("unix:" + socket.string());
  CHECK(channel_->WaitForConnected(absl::ToChronoTime(absl::Now() + absl::Minutes(1))));
}

void NodeProcess::Kill() {
  process_->Signal(SIGKILL);
  process_->Wait();
}

void NodeProcess::Arm(const std::string& fault_point) const { CHECK(std::ofstream(folder_.path() / fault_point)); }

std::shared_ptr<grpc::Channel> NodeProcess::channel() const {
  const absl::MutexLock lock(mutex_);
  return channel_;
}

absl::Status NodeProcess::Create(const std::string& id, const proto::SandboxSpec& spec, uint64_t epoch) const {
  proto::CreateSandboxRequest request;
  *request.mutable_sandbox() = Ref(id, epoch);
  *request.mutable_spec() = spec;
  return Call(channel(), &Stub::Create, request).status();
}

absl::StatusOr<proto::ExecResult> NodeProcess::Exec(const std::string& id, const std::string& call_id,
                                                    const proto::Command& command, uint64_t epoch) const {
  proto::ExecRequest request;
  *request.mutable_sandbox() = Ref(id, epoch);
  request.set_call_id(call_id);
  *request.mutable_command() = command;
  return Call(channel(), &Stub::Exec, request);
}

absl::Status NodeProcess::Destroy(const std::string& id, uint64_t epoch) const {
  return Call(channel(), &Stub::Destroy, Ref(id, epoch)).status();
}

absl::StatusOr<proto::ExecResult> NodeProcess::RunOnce(const proto::SandboxSpec& spec, const proto::Command& command,
                                                       absl::Duration deadline) const {
  proto::RunOnceRequest request;
  request.set_epoch(1);
  *request.mutable_spec() = spec;
  *request.mutable_command() = command;
  return Call(channel(), &Stub::RunOnce, request, deadline);
}

absl::StatusOr<proto::PauseReply> NodeProcess::Pause(const std::vector<std::string>& ids) const {
  proto::PauseRequest request;
  request.set_epoch(1);
  request.mutable_ids()->Add(ids.begin(), ids.end());
  request.set_all(ids.empty());
  return Call(channel(), &Stub::Pause, request);
}

absl::StatusOr<proto::ClaimReply> NodeProcess::Claim(uint64_t epoch, const std::vector<std::string>& keep,
                                                     bool shut_down) const {
  proto::ClaimRequest request;
  request.set_epoch(epoch);
  request.mutable_keep()->Add(keep.begin(), keep.end());
  request.set_shut_down(shut_down);
  return Call(channel(), &Stub::Claim, request);
}

proto::Command Script(const std::string& script, double timeout_seconds) {
  proto::Command command;
  command.set_script(script);
  command.set_timeout_seconds(timeout_seconds);
  command.set_record_changes(true);
  return command;
}

proto::FileChange TextFile(const std::string& path, const std::string& content) {
  proto::FileChange file;
  file.set_path(path);
  file.set_content(content);
  return file;
}

}  // namespace baton::sandbox
