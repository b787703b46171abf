// One sandbox id of a node, shared by the calls that concern it from before its sandbox exists until after it has gone.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "proto/sandbox.pb.h"
#include "sandbox/admission.h"
#include "sandbox/kept_sandbox.h"

namespace baton::sandbox {

// Thread-safe. The first group of methods only notes what is wanted and never blocks, so that the node can order calls
// under its lock. Publish then brings the sandbox into line.
class Slot {
 public:
  // A call keeps the sandbox from expiring, unless it is paused: its caller may be gone, and it cannot end.
  void EnterCall();
  void LeaveCall();
  // InvalidArgument if the id has had another digest.
  absl::Status NoteCommand(const std::string& call_id, const std::string& digest);
  void WantPaused(bool paused);
  void WantEnded() { ending_ = true; }
  bool ending() const { return ending_; }
  absl::Time expiry() const;
  bool holds_machine() const { return holds_machine_; }
  bool paused() const;
  bool idle() const;
  // True once for each pause.
  bool TakeReclaimDue();
  // Whether it is to be paused now, being idle or at the end of its lifetime. If so, that is noted as wanted.
  bool TakePauseDue(absl::Time now);

  absl::Status Publish();

  // Exactly one of these is called, once.
  void Start(absl::StatusOr<std::unique_ptr<KeptSandbox>> sandbox);
  void Resume(std::unique_ptr<KeptSandbox> adopted);
  // For that sandbox to ask whether it should give up.
  std::function<bool()> Cancellation() {
    return [this] { return ending(); };
  }

  bool has_started() const { return started_.HasBeenNotified(); }
  absl::Status AwaitStart();

  // Calls take turns, so one that is asked again waits for its result. A failure of the sandbox leaves it ending.
  absl::StatusOr<proto::ExecResult> Exec(const proto::ExecRequest& request, const std::string& digest,
                                         Admission& admission);

  // NotFound unless the sandbox is there.
  absl::StatusOr<proto::SandboxInfo> Describe();
  absl::Status Update(const proto::UpdateSandboxRequest& request);
  absl::StatusOr<std::string> Snapshot(const std::string& name);
  absl::StatusOr<std::string> SnapshotWithMemory();
  absl::StatusOr<UniqueFd> Dial();
  absl::Status CheckReadsSince(absl::Time since);

  absl::Status AwaitFrozen(absl::Time deadline);
  void ReclaimMemory();

  // After WantEnded. Condemn starts the end and makes it certain, even if the node is killed; Free waits for it.
  void Condemn();
  void Free();

 private:
  // Calls `use` on the sandbox, which cannot be freed meanwhile.
  template <typename Use>
  auto WithSandbox(Use use) -> decltype(use(std::declval<KeptSandbox&>()));
  void AdoptWishes(const KeptSandbox& sandbox);
  absl::Time Expiry() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(wishes_mutex_);
  void Renew() ABSL_EXCLUSIVE_LOCKS_REQUIRED(wishes_mutex_);

  std::atomic<bool> ending_ = false;
  std::atomic<bool> holds_machine_ = false;
  absl::Notification started_;
  absl::Status start_status_;  // Set before `started_`.

  // Locks are taken in the order of their declaration.
  absl::Mutex snapshot_mutex_;
  absl::Mutex exec_mutex_;
  absl::Mutex lifetime_mutex_;  // Shared to use the sandbox, exclusive to set or free it.
  std::unique_ptr<KeptSandbox> kept_ ABSL_GUARDED_BY(lifetime_mutex_);
  absl::Mutex publish_mutex_;

  mutable absl::Mutex wishes_mutex_;
  absl::Duration time_to_live_ ABSL_GUARDED_BY(wishes_mutex_) = absl::InfiniteDuration();
  absl::Duration idle_limit_ ABSL_GUARDED_BY(wishes_mutex_) = absl::InfiniteDuration();
  absl::Time last_call_ ABSL_GUARDED_BY(wishes_mutex_) = absl::InfiniteFuture();
  absl::Time deadline_ ABSL_GUARDED_BY(wishes_mutex_) = absl::InfiniteFuture();
  bool pauses_at_deadline_ ABSL_GUARDED_BY(wishes_mutex_) = false;
  bool idle_ ABSL_GUARDED_BY(wishes_mutex_) = false;  // Paused, though nobody asked.
  absl::Time expiry_ ABSL_GUARDED_BY(wishes_mutex_) = absl::InfiniteFuture();
  int calls_in_progress_ ABSL_GUARDED_BY(wishes_mutex_) = 0;
  bool paused_ ABSL_GUARDED_BY(wishes_mutex_) = false;
  bool reclaim_is_due_ ABSL_GUARDED_BY(wishes_mutex_) = false;
  std::map<std::string, std::string> command_digests_ ABSL_GUARDED_BY(wishes_mutex_);  // By call id.
};

absl::Status NoSuchSandbox(const std::string& id);

}  // namespace baton::sandbox
