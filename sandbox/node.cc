#include "sandbox/node.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <set>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/fault_point.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/requests.h"

namespace baton::sandbox {
namespace {

std::string Digest(const proto::Command& command) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);  // Maps have no order otherwise.
    std::ignore = command.SerializeToCodedStream(&coded);
  }
  return Sha256Hex(bytes);
}

absl::Status NeedsOwner(std::string_view what) {
  return BadInput(what, " would affect other clients; name an owner in the metadata \"baton-owner\"");
}

}  // namespace

Node::Node(const Platform& platform, StateFolder& state, bool is_shared)
    : platform_(platform), is_shared_(is_shared), state_(state), last_call_(MonotonicNow()) {
  const absl::MutexLock lock(mutex_);
  for (const SandboxFiles& files : state_.inherited()) Adopt(files);
  ClearAbandonedShelves(platform_, state_.inherited());
}

void Node::Adopt(const SandboxFiles& files) {
  auto slot = std::make_shared<Slot>();
  absl::StatusOr<std::unique_ptr<KeptSandbox>> kept = KeptSandbox::Adopt(platform_, files, slot->Cancellation());
  absl::Status status = kept.status();
  if (status.ok()) {
    const std::string id = (*kept)->state().id();
    slot->Resume(*std::move(kept));
    status = slot->AwaitStart();
    if (status.ok()) slots_[id] = std::move(slot);
  }
  if (!status.ok() && !absl::IsNotFound(status)) {
    std::cerr << "baton: gave up the sandbox of " << files.journal.string() << ": " << status.message() << '\n';
  }
  FaultPoint("node-adopt");
}

absl::Status Node::CheckEpoch(uint64_t epoch) {
  if (closed_) return absl::UnavailableError("the sandbox node is shutting down");
  if (is_shared_ && epoch > 0) return NeedsOwner("an epoch above 0");
  if (epoch < state_.epoch()) {
    return absl::FailedPreconditionError(absl::StrCat("epoch ", epoch, " is older than ", state_.epoch()));
  }
  last_call_ = MonotonicNow();
  return state_.StoreEpoch(epoch);
}

Node::Slots Node::TakeIf(const std::function<bool(const std::string&, const Slot&)>& predicate) {
  Slots taken;
  std::erase_if(slots_, [&](const auto& entry) {
    if (!predicate(entry.first, *entry.second)) return false;
    entry.second->WantEnded();
    taken.push_back(entry.second);
    return true;
  });
  return taken;
}

void Node::End(const Slots& slots) {
  for (const std::shared_ptr<Slot>& slot : slots) slot->Condemn();
  for (const std::shared_ptr<Slot>& slot : slots) slot->Free();
}

void Node::LeaveCall(Slot& slot) {
  slot.LeaveCall();
  // If this fails, the time to live of an orphaned guest counts from the node's death.
  slot.Publish().IgnoreError();
  if (!slot.ending()) return;
  absl::ReleasableMutexLock lock(mutex_);
  const Slots taken = TakeIf([&](const std::string&, const Slot& other) { return &other == &slot; });
  lock.Release();
  End(taken);
}

absl::Status Node::Create(const proto::CreateSandboxRequest& request) {
  RETURN_IF_ERROR(CheckSandboxId(request.sandbox().id()));
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.sandbox().epoch()));
  const auto [entry, is_new] = slots_.try_emplace(request.sandbox().id(), std::make_shared<Slot>());
  const std::shared_ptr<Slot> slot = entry->second;
  const SandboxFiles files = is_new ? state_.NewSandbox() : SandboxFiles();
  slot->EnterCall();
  lock.Release();

  if (is_new) {
    const Admission::Turn turn(*platform_.admission);
    slot->Start(KeptSandbox::Create(platform_, files, request, slot->Cancellation()));
    FaultPoint("node-create-done");
  }
  absl::Status status = slot->AwaitStart();
  if (!status.ok()) slot->WantEnded();
  LeaveCall(*slot);
  return status;
}

absl::StatusOr<std::shared_ptr<Slot>> Node::EnterExec(const proto::ExecRequest& request, const std::string& digest) {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.sandbox().epoch()));
  const auto entry = slots_.find(request.sandbox().id());
  if (entry == slots_.end()) return NoSuchSandbox(request.sandbox().id());
  Slot& slot = *entry->second;
  RETURN_IF_ERROR(slot.NoteCommand(request.call_id(), digest));
  slot.EnterCall();
  slot.WantPaused(false);
  return entry->second;
}

absl::StatusOr<proto::ExecResult> Node::Exec(const proto::ExecRequest& request) {
  if (request.call_id().empty()) return BadInput("the call id is empty");
  RETURN_IF_ERROR(CheckCommand(request.command()));
  const std::string digest = Digest(request.command());
  ASSIGN_OR_RETURN(const std::shared_ptr<Slot> slot, EnterExec(request, digest));
  absl::StatusOr<proto::ExecResult> result = slot->Exec(request, digest, *platform_.admission);
  LeaveCall(*slot);
  return result;
}

absl::Status Node::Destroy(const proto::SandboxRef& sandbox) {
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(sandbox.epoch()));
  const auto entry = slots_.extract(sandbox.id());
  lock.Release();
  if (entry.empty()) return absl::OkStatus();
  entry.mapped()->WantEnded();
  End({entry.mapped()});
  return absl::OkStatus();
}

absl::StatusOr<proto::ExecResult> Node::RunOnce(const proto::RunOnceRequest& request,
                                                const std::function<bool()>& caller_is_gone) {
  const auto check_caller = [&] {
    if (caller_is_gone()) return absl::CancelledError("the caller has gone");
    const absl::MutexLock lock(mutex_);
    return CheckEpoch(request.epoch());
  };
  RETURN_IF_ERROR(CheckCommand(request.command()));
  const auto count_run = [this](int change) {
    const absl::MutexLock lock(mutex_);
    runs_in_progress_ += change;
    last_call_ = MonotonicNow();
  };
  count_run(1);
  const absl::Cleanup uncount = [&] { count_run(-1); };
  std::unique_ptr<Sandbox> sandbox;  // Outlives the turn: its teardown mostly waits for the kernel.
  const Admission::Turn turn(*platform_.admission);
  RETURN_IF_ERROR(check_caller());
  ASSIGN_OR_RETURN(sandbox, Sandbox::Create(platform_, request.spec(), [&] { return !check_caller().ok(); }));
  if (request.command().record_changes()) RETURN_IF_ERROR(sandbox->SetBaseline());
  if (request.command().has_network()) RETURN_IF_ERROR(sandbox->SetNetwork(request.command().network()));
  absl::StatusOr<proto::ExecResult> result = sandbox->Exec(request.command());
  if (!result.ok()) RETURN_IF_ERROR(check_caller());
  return result;
}

absl::StatusOr<std::shared_ptr<Slot>> Node::Find(const proto::SandboxRef& sandbox) {
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(sandbox.epoch()));
  const auto entry = slots_.find(sandbox.id());
  if (entry == slots_.end()) return NoSuchSandbox(sandbox.id());
  return entry->second;
}

absl::StatusOr<Node::Visit> Node::BeginVisit(const proto::SandboxRef& sandbox) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Slot> slot, Find(sandbox));
  slot->EnterCall();
  Visit visit{.call = {nullptr, [this, slot](void*) { LeaveCall(*slot); }}};
  visit.check_reads = [slot, since = absl::Now()] { return slot->CheckReadsSince(since); };
  slot->WantPaused(false);
  RETURN_IF_ERROR(slot->Publish());
  ASSIGN_OR_RETURN(visit.guest, slot->Dial());
  return visit;
}

absl::StatusOr<proto::SnapshotReply> Node::Snapshot(const proto::SnapshotRequest& request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Slot> slot, Find(request.sandbox()));
  slot->EnterCall();
  const absl::Cleanup leave = [&] { LeaveCall(*slot); };
  proto::SnapshotReply reply;
  if (!request.with_memory()) {
    ASSIGN_OR_RETURN(*reply.mutable_image(), slot->Snapshot(request.name()));
    return reply;
  }
  if (!request.name().empty()) return BadInput("a snapshot with memory is no image, and cannot have a name");
  ASSIGN_OR_RETURN(*reply.mutable_memory(), slot->SnapshotWithMemory());
  return reply;
}

absl::StatusOr<proto::SandboxInfo> Node::Update(const proto::UpdateSandboxRequest& request) {
  RETURN_IF_ERROR(CheckLifetime(request.lifetime_seconds()));
  RETURN_IF_ERROR(CheckNetwork(request.network()));
  ASSIGN_OR_RETURN(const std::shared_ptr<Slot> slot, Find(request.sandbox()));
  RETURN_IF_ERROR(slot->Update(request));
  if (request.wake()) slot->WantPaused(false);
  RETURN_IF_ERROR(slot->Publish());
  return slot->Describe();
}

absl::StatusOr<proto::ListSandboxesReply> Node::List(const proto::ListSandboxesRequest& request) {
  Slots all;
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.epoch()));
  for (const auto& [id, slot] : slots_) {
    if (slot->has_started()) all.push_back(slot);
  }
  lock.Release();
  proto::ListSandboxesReply reply;
  for (const std::shared_ptr<Slot>& slot : all) {
    if (absl::StatusOr<proto::SandboxInfo> info = slot->Describe(); info.ok())
      *reply.add_sandboxes() = *std::move(info);
  }
  return reply;
}

absl::Status Node::Freeze(const Slots& slots) {
  absl::Status status;
  for (const std::shared_ptr<Slot>& slot : slots) {
    status.Update(slot->Publish());
    FaultPoint("node-pause");
  }
  const absl::Time deadline = MonotonicNow() + kFreezeAllowance;
  for (const std::shared_ptr<Slot>& slot : slots) status.Update(slot->AwaitFrozen(deadline));
  return status;
}

void Node::StoreMachines(Slots slots) {
  std::erase_if(slots, [](const std::shared_ptr<Slot>& slot) { return !slot->holds_machine(); });
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(std::min<size_t>(slots.size(), UsableCores()));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t index = 0; (index = next++) < slots.size();) slots[index]->ReclaimMemory();
    });
  }
}

absl::StatusOr<proto::PauseReply> Node::Pause(const proto::PauseRequest& request) {
  if (is_shared_ && request.all()) return NeedsOwner("pausing all sandboxes");
  const std::set<std::string> ids(request.ids().begin(), request.ids().end());
  Slots paused;
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.epoch()));
  for (const auto& [id, slot] : slots_) {
    if (!request.all() && !ids.contains(id)) continue;
    slot->WantPaused(true);
    paused.push_back(slot);
  }
  lock.Release();

  RETURN_IF_ERROR(Freeze(paused));
  StoreMachines(paused);
  proto::PauseReply reply;
  reply.set_paused(static_cast<int32_t>(paused.size()));
  return reply;
}

absl::StatusOr<proto::ClaimReply> Node::Claim(const proto::ClaimRequest& request) {
  if (is_shared_) return NeedsOwner("Claim");
  const std::set<std::string> keep(request.keep().begin(), request.keep().end());
  proto::ClaimReply reply;
  reply.set_pid(::getpid());
  for (const container::Shortcoming& shortcoming : platform_.host->Shortcomings()) {
    reply.add_unenforced(shortcoming.problem);
  }
  absl::ReleasableMutexLock lock(mutex_);
  const absl::Status admitted = CheckEpoch(request.epoch());
  // A node that is about to end for good needs no stored epoch, and a full disk must not keep it from ending.
  if (!(absl::IsInternal(admitted) && request.shut_down() && keep.empty())) RETURN_IF_ERROR(admitted);
  FaultPoint("node-claim");
  const Slots unwanted = TakeIf([&](const std::string& id, const Slot&) { return !keep.contains(id); });
  for (const auto& [id, slot] : slots_) reply.add_alive(id);
  closed_ = request.shut_down() && slots_.empty();
  dismissed_ = closed_;
  lock.Release();
  End(unwanted);
  return reply;
}

Node::Census Node::Count() {
  const absl::MutexLock lock(mutex_);
  Census census{.running = runs_in_progress_};
  for (const auto& [id, slot] : slots_)
    ++(slot->paused() ? census.paused : slot->idle() ? census.idle : census.running);
  return census;
}

void Node::Expire() {
  absl::ReleasableMutexLock lock(mutex_);
  const absl::Time now = MonotonicNow();
  const Slots expired = TakeIf([now](const std::string&, const Slot& slot) { return slot.expiry() < now; });
  Slots due;
  for (const auto& [id, slot] : slots_) {
    if (slot->TakePauseDue(now)) due.push_back(slot);
  }
  lock.Release();
  End(expired);
  Freeze(due).IgnoreError();  // Such a sandbox just goes on running.
}

// Machines are stored on another thread, one at a time, since one that hangs would hold up every expiry.
void Node::ReclaimMemory(absl::Duration budget) {
  for (const absl::Time end = MonotonicNow() + budget; MonotonicNow() < end;) {
    absl::ReleasableMutexLock lock(mutex_);
    const bool is_storing = storing_.valid() && storing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
    const auto due = std::ranges::find_if(slots_, [&](const auto& entry) {
      Slot& slot = *entry.second;
      return slot.has_started() && !(is_storing && slot.holds_machine()) && slot.TakeReclaimDue();
    });
    if (due == slots_.end()) return;
    const std::shared_ptr<Slot> slot = due->second;
    if (slot->holds_machine()) storing_ = std::async(std::launch::async, &Slot::ReclaimMemory, slot);
    lock.Release();
    if (!slot->holds_machine()) slot->ReclaimMemory();
  }
}

bool Node::ShouldExit(absl::Duration idle_limit) {
  const absl::MutexLock lock(mutex_);
  closed_ |= slots_.empty() && runs_in_progress_ == 0 && MonotonicNow() - last_call_ > idle_limit;
  return closed_;
}

void Node::Close() {
  absl::ReleasableMutexLock lock(mutex_);
  closed_ = true;
  if (dismissed_) state_.Forget();
  const Slots all = TakeIf([](const std::string&, const Slot&) { return true; });
  lock.Release();
  End(all);
}

}  // namespace baton::sandbox
