#include "sandbox/slot.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/fault_point.h"
#include "base/status.h"

namespace baton::sandbox {

absl::Status NoSuchSandbox(const std::string& id) { return absl::NotFoundError("there is no sandbox " + id); }

void Slot::Renew() {
  expiry_ = calls_in_progress_ > 0 && !paused_ ? absl::InfiniteFuture() : MonotonicNow() + time_to_live_;
}

void Slot::EnterCall() {
  const absl::MutexLock lock(wishes_mutex_);
  ++calls_in_progress_;
  Renew();
}

void Slot::LeaveCall() {
  const absl::MutexLock lock(wishes_mutex_);
  --calls_in_progress_;
  Renew();
}

absl::Status Slot::NoteCommand(const std::string& call_id, const std::string& digest) {
  const absl::MutexLock lock(wishes_mutex_);
  if (command_digests_.try_emplace(call_id, digest).first->second == digest) return absl::OkStatus();
  return BadInput("the call id ", call_id, " was used for another command");
}

void Slot::WantPaused(bool paused) {
  const absl::MutexLock lock(wishes_mutex_);
  paused_ = paused;
  reclaim_is_due_ = false;
  Renew();
}

absl::Time Slot::expiry() const {
  const absl::MutexLock lock(wishes_mutex_);
  return expiry_;
}

bool Slot::TakeReclaimDue() {
  const absl::MutexLock lock(wishes_mutex_);
  return std::exchange(reclaim_is_due_, false);
}

absl::Status Slot::Publish() {
  if (ending_) return absl::OkStatus();
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  const absl::MutexLock turn(publish_mutex_);
  if (kept_ == nullptr || ending_) return absl::OkStatus();
  absl::ReleasableMutexLock lock(wishes_mutex_);
  const bool paused = paused_;
  const absl::Time expiry = expiry_;
  lock.Release();
  RETURN_IF_ERROR(kept_->sandbox().lease().SetExpiry(expiry));
  return kept_->sandbox().freezer().Set(Freezer::kPaused, paused);
}

void Slot::Start(absl::StatusOr<std::unique_ptr<KeptSandbox>> sandbox) {
  start_status_ = sandbox.status();
  if (sandbox.ok()) {
    {
      const absl::MutexLock lifetime(lifetime_mutex_);
      kept_ = *std::move(sandbox);
    }
    start_status_ = Publish();
  }
  started_.Notify();
}

void Slot::Resume(std::unique_ptr<KeptSandbox> adopted) {
  {
    const absl::MutexLock lock(wishes_mutex_);
    time_to_live_ = absl::Seconds(adopted->state().ttl_seconds());
    expiry_ = std::min(adopted->sandbox().lease().expiry(), MonotonicNow() + time_to_live_);
    paused_ = reclaim_is_due_ = adopted->sandbox().lease().clock_is_stopped();
    for (const auto& call : adopted->state().calls()) command_digests_[call.id()] = call.command_digest();
  }
  Start(std::move(adopted));
}

absl::Status Slot::AwaitStart() {
  started_.WaitForNotification();
  return start_status_;
}

absl::StatusOr<proto::ExecResult> Slot::Exec(const proto::ExecRequest& request, const std::string& digest,
                                             Admission& admission) {
  if (!AwaitStart().ok()) return NoSuchSandbox(request.sandbox().id());
  RETURN_IF_ERROR(Publish());
  const absl::MutexLock turn(exec_mutex_);
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  if (ending_) return NoSuchSandbox(request.sandbox().id());
  absl::StatusOr<proto::ExecResult> result = kept_->Exec(request, digest, admission);
  if (result.ok() || absl::IsAlreadyExists(result.status()) || !ending_.exchange(true)) return result;
  return NoSuchSandbox(request.sandbox().id());
}

absl::Status Slot::AwaitFrozen(absl::Time deadline) {
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  if (kept_ == nullptr || !kept_->sandbox().freezer().Has(Freezer::kPaused)) return absl::OkStatus();
  RETURN_IF_ERROR(kept_->sandbox().freezer().AwaitFrozen(deadline));
  const absl::MutexLock lock(wishes_mutex_);
  reclaim_is_due_ = paused_;
  return absl::OkStatus();
}

void Slot::ReclaimMemory() {
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  if (kept_ != nullptr) kept_->sandbox().ReclaimMemory();
}

void Slot::Condemn() {
  started_.WaitForNotification();
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  const absl::MutexLock turn(publish_mutex_);
  if (kept_ == nullptr) return;
  kept_->sandbox().lease().Revoke().IgnoreError();  // The kill does as much, unless we die first.
  FaultPoint("node-destroy");
  kept_->sandbox().StartKilling();
  FaultPoint("node-destroy-killed");
}

void Slot::Free() {
  const absl::MutexLock lifetime(lifetime_mutex_);
  kept_.reset();
}

}  // namespace baton::sandbox
