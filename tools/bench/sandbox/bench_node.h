// A sandbox node of a benchmark's own, and blocking calls to it.
#pragma once

#include <grpcpp/client_context.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "base/files.h"
#include "base/rpc.h"
#include "base/status.h"
#include "base/subprocess.h"
#include "proto/sandbox.grpc.pb.h"

namespace baton {

template <typename Stub, typename Request, typename Reply>
absl::StatusOr<Reply> CallDaemon(Stub& stub, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                                 const Request& request) {
  grpc::ClientContext context;
  context.set_wait_for_ready(true);
  context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Minutes(2)));
  Reply reply;
  RETURN_IF_ERROR(WithContext(FromGrpc((stub.*method)(&context, request, &reply)), "the sandbox node failed"));
  return reply;
}

proto::Command ScriptCommand(std::string script);
proto::Command ProgramCommand(const std::vector<std::string>& argv);

// Destruction ends its sandboxes. A command that fails is an error. Thread-safe.
class BenchNode {
 public:
  // It starts no thread until the first call.
  static absl::StatusOr<std::unique_ptr<BenchNode>> Start();
  ~BenchNode();

  pid_t pid() const { return process_->pid(); }
  fs::path state() const { return folder_.path() / "state"; }

  absl::Status Create(const std::string& id, const proto::SandboxSpec& spec = {});
  absl::StatusOr<proto::ExecResult> Exec(const std::string& id, const proto::Command& command);
  absl::Status Destroy(const std::string& id);
  absl::Status RunOnce(const proto::Command& command);
  absl::Status SetPaused(const std::string& id, bool paused);

  // Create, Exec and Destroy.
  absl::Status RunInKeptSandbox(const proto::Command& command);

 private:
  using Stub = proto::SandboxNode::Stub;

  BenchNode() = default;
  Stub& stub();

  const ScratchFolder folder_;
  std::optional<Subprocess> process_;
  std::once_flag dialled_;
  std::optional<Stub> stub_;
  std::atomic<int64_t> serial_ = 0;
};

}  // namespace baton
