#include "sandbox/vm/machine.h"

#include <fcntl.h>

#include <iostream>
#include <utility>

#include "absl/strings/escaping.h"
#include "base/clock.h"
#include "base/egress/policy.h"
#include "base/fault_point.h"
#include "base/status.h"
#include "sandbox/container/replace_file.h"
#include "sandbox/image/scratch.h"
#include "sandbox/vm/disk_layer.h"
#include "sandbox/vm/saved_files.h"

namespace baton::vm {
namespace {

// In the home's folder. While it is there, it and the shelf are the machine, whatever else is left.
constexpr char kStoredName[] = "stored";
// Tells a later node whose doing it was that QEMU has gone.
constexpr char kCrashedName[] = "crashed";

constexpr absl::Duration kLookInterval = absl::Milliseconds(200);
// To write out its disk. One that takes longer has hung.
constexpr absl::Duration kHoldPatience = absl::Seconds(60);

absl::Status HasEnded() { return absl::NotFoundError("the machine has ended"); }

}  // namespace

Machine::Machine(Parts parts)
    : parts_(std::move(parts)), rules_(parts_.spec.network()), port_([this] { TendUnlessBusy(); }) {
  if (!parts_.home.folder.empty()) return;
  parts_.home.folder = scratch_.emplace().path();
  parts_.home.ties.socket = parts_.home.folder / "socket";
}

Machine::~Machine() {
  Kill();
  ClearShelf();
}

void Machine::ClearShelf() const {
  ::unlink((parts_.home.folder / kStoredName).c_str());
  if (!parts_.shelf.empty()) image::RemoveTree(parts_.shelf);
}

void Machine::SetBody(Body body) {
  if (proto::Evidence refusals; body_.qemu != nullptr) {
    body_.qemu->container().Amend(refusals);
    earlier_refusals_.MergeFrom(refusals);
  }
  to_kill_ = std::weak_ptr(body.qemu);
  body_ = std::move(body);
  if (scratch_) RemoveDisks(scratch_->path());  // So that they go with this process, however it ends.
}

// `body` is stopped or running, and held if it has run before.
absl::Status Machine::Inhabit(absl::StatusOr<Body> body, Port::Awakening how) {
  RETURN_IF_ERROR(body.status());
  SetBody(*std::move(body));
  if (!IsAlive()) return HasEnded();
  FaultPoint("node-machine-loaded");
  ClearShelf();
  RETURN_IF_ERROR(ApplyRules());
  UniqueFd socket = body_.qemu->ConnectToPort();
  if (!socket.valid()) port_.End(Port::State::kHungUp);
  port_.Connect(std::move(socket));
  body_.qemu->Continue().IgnoreError();  // If it has ended, the port or Examine tells how.
  port_.Wake(how);
  phase_ = Phase::kRunning;
  return absl::OkStatus();
}

absl::Status Machine::Boot(Plan plan, absl::Duration patience, const std::function<bool()>& cancelled) {
  const absl::MutexLock lock(mutex_);
  fingerprint_ = plan.fingerprint;
  port_.Send(plan.BootRequest());
  RETURN_IF_ERROR(Inhabit(Body::Boot(parts_.home, std::move(plan)), Port::Awakening::kLoaded));
  phase_ = Phase::kBooting;
  std::optional<std::string> error;
  for (const absl::Time end = MonotonicNow() + patience; !error && IsAlive() && MonotonicNow() < end;) {
    if (cancelled()) return absl::CancelledError("the call was cancelled");
    error = port_.AwaitBoot(kLookInterval);
    if (!error && body_.qemu->Examine(/*has_booted=*/false) != Qemu::Condition::kAlive) break;
  }
  if (error == "") {
    port_.Wake(Port::Awakening::kNewMachine);
    phase_ = Phase::kRunning;
    return absl::OkStatus();
  }
  const std::string cause =
      error ? absl::CHexEscape(error->substr(0, 500))
            : absl::StrCat("baton-guest did not answer; the console ended with \"", body_.qemu->LastWords(), "\"");
  if (parts_.spec.disk().empty()) return absl::InternalError("the machine did not boot: " + cause);
  return BadInput("the disk ", parts_.spec.disk(),
                  " did not boot, or does not start baton-guest (see docs/vms.md): ", cause);
}

absl::Status Machine::StartFromTemplate(Plan plan, const fs::path& folder) {
  const absl::MutexLock lock(mutex_);
  fingerprint_ = plan.fingerprint;
  return Inhabit(Body::FromTemplate(parts_.home, std::move(plan), folder), Port::Awakening::kNewMachine);
}

absl::Status Machine::Fork(Plan plan, const proto::SavedMachine& original, const BlobStore& blobs) {
  const absl::MutexLock lock(mutex_);
  fingerprint_ = plan.fingerprint;
  is_fork_ = true;
  return Inhabit(Body::FromBlobs(parts_.home, std::move(plan), original, blobs), Port::Awakening::kNewMachine);
}

absl::Status Machine::Adopt(const proto::SandboxState& state) {
  const absl::MutexLock lock(mutex_);
  fingerprint_ = state.container();
  const auto has = [this](const char* name) { return ::access((parts_.home.folder / name).c_str(), F_OK) == 0; };
  if (has(kCrashedName)) {
    Qemu::Adopt(parts_.home).IgnoreError();  // Which kills it, if the last node had no time to.
    port_.End(Port::State::kBrokenByGuest);
  } else if (has(kStoredName)) {
    earlier_refusals_.add_gaps("The node restarted, and connections that it had refused may be missing.");
    Qemu::Adopt(parts_.home).IgnoreError();  // Which kills one that was on its way in or out.
    RemoveDisks(parts_.home.folder);
    phase_ = Phase::kStored;
    RETURN_IF_ERROR(parts_.home.ties.lease.SetClockStopped(true));
  } else {
    // One that was being frozen runs for a moment, and is then frozen again by the node.
    RETURN_IF_ERROR(Inhabit(Body::Adopt(parts_.home), Port::Awakening::kSame));
  }
  was_dead_when_adopted_ = !IsAlive();
  return AttachToGuest();
}

absl::Status Machine::AttachToGuest() {
  ASSIGN_OR_RETURN(UniqueFd socket, port_.Dial());
  guest_.emplace(std::move(socket)).Send(guest::Attach{});
  return absl::OkStatus();
}

absl::Status Machine::Configure(guest::Configure setup, const wire::Channel::Waiter& wait) {
  port_.Send(std::move(setup));
  RETURN_IF_ERROR(AttachToGuest());
  const bool is_ready =
      guest_->Receive(wait) && (!is_fork_ || (guest_->Send(guest::Sync{}, {}, wait) && guest_->Receive(wait)));
  return is_ready ? absl::OkStatus() : absl::InternalError("a new machine did not answer");
}

absl::StatusOr<int64_t> Machine::SaveAsTemplate(const fs::path& folder) {
  RETURN_IF_ERROR(SetFrozen(true));
  RETURN_IF_ERROR(AwaitFrozen(absl::InfiniteFuture()));
  ASSIGN_OR_RETURN(const Plan plan, parts_.plan());
  const absl::MutexLock lock(mutex_);
  if (!IsAlive()) return absl::InternalError("the machine ended as soon as it had booted");
  return body_.SaveAsTemplate(plan, folder);
}

absl::Status Machine::ApplyRules() {
  ASSIGN_OR_RETURN(const egress::Policy policy, egress::Policy::Parse({rules_.allow().begin(), rules_.allow().end()},
                                                                      {rules_.deny().begin(), rules_.deny().end()}));
  Forward request;
  for (const egress::Endpoint& endpoint : policy.LoopbackEndpoints()) {
    if (endpoint.address == egress::Address::Parse("127.0.0.1")) request.ports.push_back(absl::StrCat(endpoint.port));
  }
  port_.Send(std::move(request));
  return body_.qemu->container().SetNetwork(rules_);
}

absl::Status Machine::SetNetwork(const proto::Network& rules) {
  const absl::MutexLock lock(mutex_);
  if (rules.SerializeAsString() == rules_.SerializeAsString()) return absl::OkStatus();
  const proto::Network before = std::exchange(rules_, rules);
  absl::Status status = body_.qemu == nullptr || !IsAlive() ? absl::OkStatus() : ApplyRules();
  if (!status.ok()) rules_ = before;
  return status;
}

void Machine::Amend(proto::Evidence& evidence) {
  evidence.set_untrusted(true);
  evidence.clear_refused_connections();
  const absl::MutexLock lock(mutex_);
  if (body_.qemu != nullptr) body_.qemu->container().Amend(evidence);
  evidence.MergeFrom(std::exchange(earlier_refusals_, {}));
}

void Machine::Examine() {
  const Qemu::Condition condition = body_.qemu->Examine(/*has_booted=*/true);
  if (condition == Qemu::Condition::kGuestHasEnded) EndAsCrashed();
  if (condition == Qemu::Condition::kFailedOnHost) End(Port::State::kClosed);
}

void Machine::TendUnlessBusy() {
  if (!mutex_.try_lock()) return;
  if (phase_ == Phase::kRunning && IsAlive()) Examine();
  if (phase_ == Phase::kHolding && port_.AwaitHeld(absl::ZeroDuration())) FinishHolding();
  mutex_.unlock();
}

absl::Status Machine::SetFrozen(bool frozen) {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(parts_.home.ties.lease.SetClockStopped(frozen));
  if (!IsAlive()) return absl::OkStatus();
  if (frozen && phase_ == Phase::kRunning) {
    port_.Hold();
    phase_ = Phase::kHolding;
  } else if (const absl::Status status = frozen ? absl::OkStatus() : Thaw(); !status.ok()) {
    std::cerr << "baton: lost the paused machine of " << parts_.home.folder.string() << ": " << status.message()
              << '\n';
    End(Port::State::kClosed);
  }
  return absl::OkStatus();
}

absl::Status Machine::Thaw() {
  if (phase_ == Phase::kStored) {
    ASSIGN_OR_RETURN(const proto::SavedMachine saved, ReadStored());
    ASSIGN_OR_RETURN(Plan plan, parts_.plan());
    return Inhabit(Body::FromBlobs(parts_.home, std::move(plan), saved, BlobStore(parts_.shelf)),
                   Port::Awakening::kLoaded);
  }
  if (phase_ == Phase::kStopped) body_.qemu->Continue().IgnoreError();
  port_.Wake(Port::Awakening::kSame);
  phase_ = Phase::kRunning;
  return absl::OkStatus();
}

absl::Status Machine::AwaitFrozen(absl::Time) {
  const absl::MutexLock lock(mutex_);
  FinishHolding();
  return absl::OkStatus();
}

void Machine::FinishHolding() {
  if (phase_ != Phase::kHolding) return;
  for (absl::Duration left = kHoldPatience; IsAlive() && !port_.AwaitHeld(kLookInterval); left -= kLookInterval) {
    left < absl::ZeroDuration() ? EndAsCrashed() : Examine();
  }
  if (IsAlive() && !body_.qemu->Stop().ok()) port_.End(Port::State::kHungUp);
  phase_ = Phase::kStopped;
}

absl::StatusOr<proto::SavedMachine> Machine::Save(const BlobStore& blobs) {
  ASSIGN_OR_RETURN(const Plan plan, parts_.plan());
  ASSIGN_OR_RETURN(proto::SavedMachine saved, body_.Save(plan, blobs));
  saved.set_fingerprint(fingerprint_);
  *saved.mutable_spec() = parts_.spec;
  return saved;
}

absl::Status Machine::Store() {
  ClearShelf();
  ASSIGN_OR_RETURN(const proto::SavedMachine saved, Save(BlobStore(parts_.shelf)));
  FaultPoint("node-machine-saved");
  RETURN_IF_ERROR(container::ReplaceFile(parts_.home.folder / kStoredName, saved.SerializeAsString()).status());
  FaultPoint("node-machine-stored");
  ++times_stored_;
  port_.Connect({});
  SetBody({});
  RemoveDisks(parts_.home.folder);
  phase_ = Phase::kStored;
  return absl::OkStatus();
}

void Machine::ReclaimMemory() {
  const absl::MutexLock lock(mutex_);
  FinishHolding();
  if (phase_ != Phase::kStopped || !IsAlive() || parts_.shelf.empty()) return;
  if (const absl::Status status = Store(); !status.ok()) {
    ClearShelf();
    if (IsAlive()) std::cerr << "baton: a paused machine stays in memory: " << status.message() << '\n';
  }
}

absl::StatusOr<proto::SavedMachine> Machine::ReadStored() const {
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(parts_.home.folder / kStoredName));
  return ParseSavedMachine(bytes);
}

// Invalid once it has ended, since it then had no chance to write the disk out.
absl::StatusOr<UniqueFd> Machine::OpenDataDisk() {
  const absl::MutexLock lock(mutex_);
  if (!IsAlive()) return UniqueFd();
  if (phase_ != Phase::kStored) {
    UniqueFd copy(::fcntl(body_.disks.front().get(), F_DUPFD_CLOEXEC, 0));
    if (!copy.valid()) return ErrnoError("cannot open a machine's disk");
    return copy;
  }
  ASSIGN_OR_RETURN(const proto::SavedMachine saved, ReadStored());
  ASSIGN_OR_RETURN(UniqueFd disk, image::CreateScratchFile());
  RETURN_IF_ERROR(LoadFile(saved.disks(0), BlobStore(parts_.shelf), INT64_MAX, disk.get()));
  return disk;
}

absl::StatusOr<std::unique_ptr<sandbox::LayerFolder>> Machine::OpenLayer() {
  ASSIGN_OR_RETURN(UniqueFd disk, OpenDataDisk());
  return disk.valid() ? OpenDiskLayer(std::move(disk)) : nullptr;
}

absl::StatusOr<std::string> Machine::StoreLayer(image::Store& store, int64_t max_bytes) {
  if (!parts_.spec.disk().empty())
    return BadInput("a machine with a disk of its own has no image to store; fork it instead");
  ASSIGN_OR_RETURN(UniqueFd disk, OpenDataDisk());
  if (!disk.valid()) return HasEnded();
  ASSIGN_OR_RETURN(image::Draft draft, DraftDiskLayer(std::move(disk), max_bytes));
  return store.AddDraft(draft);
}

absl::StatusOr<std::string> Machine::StoreWithMemory(const BlobStore& blobs) {
  const absl::MutexLock lock(mutex_);
  if (!IsAlive()) return HasEnded();
  ASSIGN_OR_RETURN(const proto::SavedMachine saved, phase_ == Phase::kStored ? ReadStored() : Save(blobs));
  if (phase_ == Phase::kStored) RETURN_IF_ERROR(CopyBlobs(saved, BlobStore(parts_.shelf), blobs));
  return blobs.Put(saved.SerializeAsString());
}

// With the port open, only the machine can have closed the guest's stream.
bool Machine::EndedByAgent() {
  const Port::State state = port_.state();
  if (state != Port::State::kHungUp) return state != Port::State::kClosed;
  const absl::MutexLock lock(mutex_);
  return body_.qemu != nullptr && body_.qemu->HasCrashed();
}

void Machine::EndAsCrashed() {
  container::ReplaceFile(parts_.home.folder / kCrashedName, "").IgnoreError();
  End(Port::State::kBrokenByGuest);
}

void Machine::End(Port::State reason) {
  port_.End(reason);
  if (const std::shared_ptr<Qemu> qemu = to_kill_.load().lock()) qemu->container().StartKilling();
}

void Machine::Kill() {
  StartKilling();
  const absl::MutexLock lock(mutex_);
  SetBody({});
}

}  // namespace baton::vm
