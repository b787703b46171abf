// The sandboxes of one node, with the rules of proto/sandbox.proto: epochs, call ids and times to live.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/sandbox.pb.h"
#include "sandbox/sandbox.h"
#include "sandbox/slot.h"
#include "sandbox/state_folder.h"

namespace baton::sandbox {

// Every call blocks until it is done. Thread-safe.
class Node {
 public:
  // Adopts the sandboxes that an earlier node left in `state`. Both must outlive the node. A shared node has clients
  // that know nothing of each other, so it refuses what would affect them all: Claim, pausing all, and epochs above 0.
  Node(const Platform& platform, StateFolder& state, bool is_shared = false);

  absl::Status Create(const proto::CreateSandboxRequest& request);
  absl::StatusOr<proto::ExecResult> Exec(const proto::ExecRequest& request);
  absl::Status Destroy(const proto::SandboxRef& sandbox);
  absl::StatusOr<proto::ExecResult> RunOnce(const proto::RunOnceRequest& request,
                                            const std::function<bool()>& caller_is_gone);
  absl::StatusOr<proto::PauseReply> Pause(const proto::PauseRequest& request);
  absl::StatusOr<proto::ClaimReply> Claim(const proto::ClaimRequest& request);

  absl::StatusOr<proto::SnapshotReply> Snapshot(const proto::SnapshotRequest& request);
  absl::StatusOr<proto::SandboxInfo> Update(const proto::UpdateSandboxRequest& request);
  absl::StatusOr<proto::ListSandboxesReply> List(const proto::ListSandboxesRequest& request);

  // A call that lasts until it is destroyed, which must be before the node is.
  struct Visit {
    UniqueFd guest;  // A new non-blocking connection to its listening socket.
    std::shared_ptr<void> call;
    std::function<absl::Status()> check_reads;  // Internal if a read of its image may have failed during the visit.
  };
  // Wakes the sandbox, for a conversation with its guest beside Exec.
  absl::StatusOr<Visit> BeginVisit(const proto::SandboxRef& sandbox);

  struct Census {
    int running = 0;  // With those of RunOnce.
    int paused = 0;
    int idle = 0;
  };
  // This does not count as a call.
  Census Count();

  // Destroys the sandboxes whose time has run out, and pauses those that are due.
  void Expire();

  // Gives back the memory of paused sandboxes, beginning no more of them once `budget` is spent.
  void ReclaimMemory(absl::Duration budget);

  // Whether a Claim has shut the node down, or it has had no sandbox and no call for `idle_limit`.
  bool ShouldExit(absl::Duration idle_limit);

  // Destroys every sandbox, and refuses all later calls as Unavailable.
  void Close();

 private:
  using Slots = std::vector<std::shared_ptr<Slot>>;

  void Adopt(const SandboxFiles& files) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status CheckEpoch(uint64_t epoch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<std::shared_ptr<Slot>> EnterExec(const proto::ExecRequest& request, const std::string& digest);
  absl::StatusOr<std::shared_ptr<Slot>> Find(const proto::SandboxRef& sandbox);
  void LeaveCall(Slot& slot);
  static absl::Status Freeze(const Slots& slots);
  static void StoreMachines(Slots slots);
  Slots TakeIf(const std::function<bool(const std::string& id, const Slot&)>& predicate)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void End(const Slots& slots);

  const Platform& platform_;
  const bool is_shared_;

  absl::Mutex mutex_;
  StateFolder& state_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::shared_ptr<Slot>> slots_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  bool dismissed_ ABSL_GUARDED_BY(mutex_) = false;  // By a Claim, so no successor needs the epoch.
  int runs_in_progress_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_call_ ABSL_GUARDED_BY(mutex_);
  std::future<void> storing_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::sandbox
