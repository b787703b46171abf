#include "sandbox/slot.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "base/fault_point.h"
#include "base/status.h"
#include "sandbox/requests.h"

namespace baton::sandbox {

absl::Status NoSuchSandbox(const std::string& id) { return absl::NotFoundError("there is no sandbox " + id); }

void Slot::Renew() {
  last_call_ = MonotonicNow();
  expiry_ = calls_in_progress_ > 0 && !paused_ ? absl::InfiniteFuture() : last_call_ + time_to_live_;
}

absl::Time Slot::Expiry() const { return paused_ || pauses_at_deadline_ ? expiry_ : std::min(expiry_, deadline_); }

bool Slot::TakePauseDue(absl::Time now) {
  const absl::MutexLock lock(wishes_mutex_);
  if (paused_) return false;
  if (pauses_at_deadline_ && deadline_ <= now) {
    deadline_ = absl::InfiniteFuture();
    paused_ = true;
    idle_ = false;
    Renew();
    return true;
  }
  if (idle_ || calls_in_progress_ > 0 || now < last_call_ + idle_limit_) return false;
  idle_ = true;
  return true;
}

template <typename Use>
auto Slot::WithSandbox(Use use) -> decltype(use(std::declval<KeptSandbox&>())) {
  if (!AwaitStart().ok()) return absl::NotFoundError("the sandbox could not be created");
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  if (kept_ == nullptr || ending_) return absl::NotFoundError("the sandbox has ended");
  return use(*kept_);
}

absl::StatusOr<proto::SandboxInfo> Slot::Describe() {
  return WithSandbox([this](KeptSandbox& kept) -> absl::StatusOr<proto::SandboxInfo> {
    proto::SandboxInfo info = kept.Describe();
    const absl::MutexLock lock(wishes_mutex_);
    info.set_paused(paused_);
    info.set_idle(idle_);
    return info;
  });
}

absl::Status Slot::Update(const proto::UpdateSandboxRequest& request) {
  return WithSandbox([&](KeptSandbox& kept) {
    if (request.has_network()) RETURN_IF_ERROR(kept.SetNetwork(request.network()));
    if (!request.has_lifetime_seconds()) return absl::OkStatus();
    const double seconds = request.lifetime_seconds();
    RETURN_IF_ERROR(kept.SetDeadline(seconds > 0 ? MonotonicNow() + absl::Seconds(seconds) : absl::InfiniteFuture()));
    const absl::Time deadline = kept.deadline();
    const absl::MutexLock lock(wishes_mutex_);
    deadline_ = deadline;
    Renew();  // An adopted sandbox's expiry may be its old deadline.
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> Slot::Snapshot(const std::string& name) {
  const absl::MutexLock turn(snapshot_mutex_);
  if (exec_mutex_.try_lock()) {
    WithSandbox([](KeptSandbox& kept) {
      kept.AttachIfPrompt();
      return absl::OkStatus();
    }).IgnoreError();
    exec_mutex_.unlock();
  }
  return WithSandbox([&](KeptSandbox& kept) { return kept.sandbox().Snapshot(name); });
}

// A fork would have to finish the command, and its result is the original's.
absl::StatusOr<std::string> Slot::SnapshotWithMemory() {
  absl::Status busy = absl::FailedPreconditionError("a sandbox's memory cannot be stored during a command");
  const absl::MutexLock turn(snapshot_mutex_);
  if (!exec_mutex_.try_lock()) return busy;
  absl::StatusOr<std::string> id = WithSandbox([&](KeptSandbox& kept) -> absl::StatusOr<std::string> {
    if (kept.state().calls_finished() < kept.state().calls_size()) return busy;
    return kept.sandbox().SnapshotWithMemory();
  });
  exec_mutex_.unlock();
  return id;
}

absl::StatusOr<UniqueFd> Slot::Dial() {
  return WithSandbox([](KeptSandbox& kept) -> absl::StatusOr<UniqueFd> {
    absl::StatusOr<UniqueFd> guest = kept.sandbox().Dial();
    if (!guest.ok()) return absl::UnavailableError(guest.status().message());
    if (!guest->valid()) return absl::NotFoundError("the sandbox has crashed");
    return guest;
  });
}

absl::Status Slot::CheckReadsSince(absl::Time since) {
  return WithSandbox([since](KeptSandbox& kept) { return kept.sandbox().CheckReadsSince(since); });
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
  // A deadline that passed during a pause must not end the sandbox as it wakes.
  if (paused_ && !paused && deadline_ <= MonotonicNow()) deadline_ = absl::InfiniteFuture();
  paused_ = paused;
  idle_ = false;
  reclaim_is_due_ = false;
  Renew();
}

absl::Time Slot::expiry() const {
  const absl::MutexLock lock(wishes_mutex_);
  return Expiry();
}

bool Slot::paused() const {
  const absl::MutexLock lock(wishes_mutex_);
  return paused_;
}

bool Slot::idle() const {
  const absl::MutexLock lock(wishes_mutex_);
  return idle_;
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
  const bool paused = paused_ || idle_;
  const absl::Time expiry = Expiry();
  const bool has_deadline = deadline_ != absl::InfiniteFuture();
  lock.Release();
  if (!has_deadline && kept_->deadline() <= MonotonicNow()) RETURN_IF_ERROR(kept_->SetDeadline(absl::InfiniteFuture()));
  RETURN_IF_ERROR(kept_->sandbox().lease().SetExpiry(expiry));
  return kept_->sandbox().freezer().Set(Freezer::kPaused, paused);
}

void Slot::AdoptWishes(const KeptSandbox& sandbox) {
  const proto::SandboxSpec& spec = sandbox.state().spec();
  holds_machine_ = IsMachine(spec);
  const absl::Time deadline = sandbox.deadline();
  const absl::MutexLock lock(wishes_mutex_);
  time_to_live_ = TimeToLive(spec);
  if (spec.idle_pause_seconds() > 0) idle_limit_ = absl::Seconds(spec.idle_pause_seconds());
  pauses_at_deadline_ = spec.pause_at_end();
  deadline_ = deadline;
  last_call_ = MonotonicNow();
  reclaim_is_due_ = paused_;
  if (calls_in_progress_ == 0 || paused_) expiry_ = std::min(expiry_, last_call_ + time_to_live_);
}

void Slot::Start(absl::StatusOr<std::unique_ptr<KeptSandbox>> sandbox) {
  start_status_ = sandbox.status();
  if (sandbox.ok()) {
    AdoptWishes(**sandbox);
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
    expiry_ = adopted->sandbox().lease().expiry();
    paused_ = adopted->sandbox().lease().clock_is_stopped();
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
  const bool is_refusal = absl::IsAlreadyExists(result.status()) || absl::IsInvalidArgument(result.status());
  if (result.ok() || is_refusal || !ending_.exchange(true)) return result;
  return NoSuchSandbox(request.sandbox().id());
}

absl::Status Slot::AwaitFrozen(absl::Time deadline) {
  const absl::ReaderMutexLock lifetime(lifetime_mutex_);
  if (kept_ == nullptr || !kept_->sandbox().freezer().Has(Freezer::kPaused)) return absl::OkStatus();
  // A machine may take long, and is awaited when its memory is reclaimed.
  if (!holds_machine_) RETURN_IF_ERROR(kept_->sandbox().freezer().AwaitFrozen(deadline));
  const absl::MutexLock lock(wishes_mutex_);
  reclaim_is_due_ = paused_ || idle_;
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
