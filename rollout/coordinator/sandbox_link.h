// The coordinator's calls to the sandbox node.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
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
// A call that a dying node leaves unanswered is sent again to its successor. An Exec then joins its command, but a
// RunOnce starts over, and repeats whatever it had done through its network.
class SandboxLink {
 public:
  using OnResult = absl::AnyInvocable<void(absl::StatusOr<proto::ExecResult>)>;

  struct Options {
    std::string address;
    uint64_t epoch = 0;
    // So many run at once, so that a command's time limit measures the command and not the machine's load.
    int max_commands = 0;
    // A node that is short of memory is asked again, until it has made no sandbox at all for this long.
    absl::Duration longest_refusal;
    std::function<void(const std::string&)> tell;  // Gets a line for the user, now and then, while calls wait.
  };

  SandboxLink(CommitLoop& loop, Options options);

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
  void Destroy(const std::string& id, absl::AnyInvocable<void()> done);

  // Fails at once if the node is short of memory.
  void RunOnceUnlessFull(proto::SandboxSpec spec, proto::Command command, OnResult done);

  // Gives the image's id. It is tried once.
  void Snapshot(const std::string& id, absl::AnyInvocable<void(absl::StatusOr<std::string>)> done);

  // Sends the calls that are due to be tried again.
  void Advance(absl::Time now);

  // Tells the node that it is still wanted, during a long stretch with no sandboxes.
  void Ping();

 private:
  using Async = class proto::SandboxNode::Stub::async;
  template <typename Request, typename Reply>
  using Method = void (Async::*)(grpc::ClientContext*, const Request*, Reply*, std::function<void(grpc::Status)>);

  template <typename Reply>
  using OnReply = absl::AnyInvocable<void(absl::StatusOr<Reply>)>;

  template <typename Request, typename Reply>
  void Call(Method<Request, Reply> method, std::shared_ptr<Request> request, double command_seconds,
            OnReply<Reply> done, int attempt = 1);
  template <typename Request>
  void CallCommand(Method<Request, proto::ExecResult> method, std::shared_ptr<Request> request, OnResult done);
  template <typename Reply>
  void UntilAdmitted(std::function<void(OnReply<Reply>)> send, OnReply<Reply> done, int attempt = 1);
  std::shared_ptr<proto::RunOnceRequest> NewRunOnce(proto::SandboxSpec spec, proto::Command command) const;
  void Later(absl::Duration delay, CommitLoop::Work work);
  void TellOfWait(std::string_view what, const absl::Status& cause);
  void StartQueuedCommands();
  void AbandonCalls();
  proto::SandboxRef Ref(const std::string& id) const;
  bool Idle() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return calls_.empty(); }

  CommitLoop& loop_;
  std::unique_ptr<proto::SandboxNode::Stub> stub_;
  uint64_t epoch_;
  const absl::Duration longest_refusal_;
  const std::function<void(const std::string&)> tell_;
  int free_command_slots_;
  std::deque<CommitLoop::Work> queued_commands_;
  std::multimap<absl::Time, CommitLoop::Work> delayed_;
  absl::Time refused_since_ = absl::InfiniteFuture();
  absl::Time last_told_ = absl::InfinitePast();
  bool suspended_ = false;
  absl::Mutex mutex_;
  absl::flat_hash_set<std::shared_ptr<grpc::ClientContext>> calls_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton
