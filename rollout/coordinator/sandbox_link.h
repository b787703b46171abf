// The coordinator's calls to the sandbox node.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "proto/sandbox.grpc.pb.h"
#include "rollout/coordinator/commit_loop.h"

namespace baton {

// Loop thread only. No call leaves before the writes staged ahead of it are durable, and replies arrive on the loop.
// Every call may be repeated, so one that a dying node leaves unanswered is sent again to its successor.
class SandboxLink {
 public:
  using OnResult = absl::AnyInvocable<void(absl::StatusOr<proto::ExecResult>)>;

  // At most `max_commands` run at once, so that a command's time limit measures the command and not the machine's load.
  SandboxLink(CommitLoop& loop, const std::string& address, uint64_t epoch, int max_commands);

  // Abandons the calls in progress. A later coordinator can join their commands.
  ~SandboxLink();

  // Blocks. See SandboxNode.Claim.
  absl::StatusOr<proto::ClaimReply> Claim(const std::vector<std::string>& keep);

  // Abandons the calls in progress, sends no more, and pauses every sandbox. Blocks.
  absl::Status Suspend();

  void Create(const std::string& id, proto::SandboxSpec spec, absl::AnyInvocable<void(absl::Status)> done);
  void Exec(const std::string& id, const std::string& call_id, proto::Command command, OnResult done);
  void RunOnce(proto::SandboxSpec spec, proto::Command command, OnResult done);
  void Pause(const std::string& id, absl::AnyInvocable<void()> done);
  void Destroy(const std::string& id);

  // Tells the node that it is still wanted, during a long stretch with no sandboxes.
  void Ping();

 private:
  using Async = class proto::SandboxNode::Stub::async;
  template <typename Request, typename Reply>
  using Method = void (Async::*)(grpc::ClientContext*, const Request*, Reply*, std::function<void(grpc::Status)>);

  template <typename Request, typename Reply>
  void Call(Method<Request, Reply> method, Request request, double command_seconds,
            absl::AnyInvocable<void(absl::StatusOr<Reply>)> done, int attempt = 1);
  template <typename Request>
  void CallCommand(Method<Request, proto::ExecResult> method, Request request, OnResult done);
  void StartQueuedCommands();
  void AbandonCalls();
  proto::SandboxRef Ref(const std::string& id) const;
  bool Idle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return calls_.empty(); }

  CommitLoop& loop_;
  std::unique_ptr<proto::SandboxNode::Stub> stub_;
  uint64_t epoch_;
  int free_command_slots_;
  std::deque<CommitLoop::Work> queued_commands_;
  bool suspended_ = false;
  absl::Mutex mutex_;
  absl::flat_hash_set<std::shared_ptr<grpc::ClientContext>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton
