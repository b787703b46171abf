#include "sandbox/node.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <unistd.h>

#include <set>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/sha256.h"
#include "base/status.h"
#include "sandbox/requests.h"

namespace baton::sandbox {
namespace {

constexpr int kSlotsPerCore = 2;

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

absl::Status NoSuchSandbox(const std::string& id) { return absl::NotFoundError("there is no sandbox " + id); }

}  // namespace

struct Node::Slot {
  absl::Notification started;
  absl::Status start_status;  // Set before `started`.
  std::atomic<bool> ending = false;

  // Guarded by the node's mutex.
  absl::Duration time_to_live;
  absl::Time last_call;
  int calls_in_progress = 0;
  std::map<std::string, std::string> command_digests;  // By call id.

  absl::Mutex mutex;  // Held while the sandbox works, so a call that is asked again waits here for its result.
  std::unique_ptr<Sandbox> sandbox ABSL_GUARDED_BY(mutex);
  std::set<std::string> finished_calls ABSL_GUARDED_BY(mutex);
  std::string last_call_id ABSL_GUARDED_BY(mutex);
  proto::ExecResult last_result ABSL_GUARDED_BY(mutex);
};

// Keeps the node, and a sandbox if there is one, from expiring during a call.
class Node::Call {
 public:
  Call(Node& node, Slot* slot) : node_(node), slot_(slot) { Count(1); }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { Count(-1); }

 private:
  void Count(int change) {
    const absl::MutexLock lock(node_.mutex_);
    node_.calls_in_progress_ += change;
    node_.last_call_ = absl::Now();
    if (slot_ == nullptr) return;
    slot_->calls_in_progress += change;
    slot_->last_call = node_.last_call_;
  }

  Node& node_;
  Slot* slot_;
};

Node::Node(const Platform& platform)
    : platform_(platform),
      admission_(kSlotsPerCore * UsableCores(), absl::Milliseconds(500),
                 [limit = kSlotsPerCore * UsableCores()] { return RunnableThreads() > limit; }),
      last_call_(absl::Now()) {}

absl::Status Node::CheckEpoch(uint64_t epoch) {
  if (closed_) return absl::UnavailableError("the sandbox node is shutting down");
  if (epoch < epoch_) return absl::FailedPreconditionError(absl::StrCat("epoch ", epoch, " is older than ", epoch_));
  epoch_ = epoch;
  last_call_ = absl::Now();
  return absl::OkStatus();
}

Node::Slots Node::TakeIf(const std::function<bool(const std::string&, const Slot&)>& predicate) {
  Slots taken;
  std::erase_if(slots_, [&](const auto& entry) {
    if (!predicate(entry.first, *entry.second)) return false;
    entry.second->ending = true;
    taken.push_back(entry.second);
    return true;
  });
  return taken;
}

void Node::End(const Slots& slots) {
  for (const std::shared_ptr<Slot>& slot : slots) {
    slot->started.WaitForNotification();
    const absl::MutexLock lock(slot->mutex);
    slot->sandbox.reset();
  }
}

void Node::Discard(const Slot& slot) {
  absl::ReleasableMutexLock lock(mutex_);
  const Slots taken = TakeIf([&](const std::string&, const Slot& other) { return &other == &slot; });
  lock.Release();
  End(taken);
}

absl::Status Node::Start(Slot& slot, const proto::SandboxSpec& spec) {
  const Admission::Turn turn(admission_);
  const absl::MutexLock lock(slot.mutex);
  ASSIGN_OR_RETURN(slot.sandbox, Sandbox::Create(platform_, spec, [&slot] { return slot.ending.load(); }));
  return slot.sandbox->SetBaseline();
}

absl::Status Node::Create(const proto::CreateSandboxRequest& request) {
  RETURN_IF_ERROR(CheckSandboxId(request.sandbox().id()));
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.sandbox().epoch()));
  const auto [entry, is_new] = slots_.try_emplace(request.sandbox().id(), std::make_shared<Slot>());
  const std::shared_ptr<Slot> slot = entry->second;
  if (is_new) slot->time_to_live = TimeToLive(request.spec());
  slot->last_call = absl::InfiniteFuture();  // Until the call is counted.
  lock.Release();

  const Call call(*this, slot.get());
  if (is_new) {
    slot->start_status = Start(*slot, request.spec());
    slot->started.Notify();
  }
  slot->started.WaitForNotification();
  if (!slot->start_status.ok()) Discard(*slot);
  return slot->start_status;
}

absl::StatusOr<std::shared_ptr<Node::Slot>> Node::Register(const proto::ExecRequest& request) {
  if (request.call_id().empty()) return BadInput("the call id is empty");
  RETURN_IF_ERROR(CheckCommand(request.command()));
  const std::string digest = Digest(request.command());
  const absl::MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.sandbox().epoch()));
  const auto entry = slots_.find(request.sandbox().id());
  if (entry == slots_.end()) return NoSuchSandbox(request.sandbox().id());
  Slot& slot = *entry->second;
  if (slot.command_digests.try_emplace(request.call_id(), digest).first->second != digest) {
    return BadInput("the call id ", request.call_id(), " was used for another command");
  }
  slot.last_call = absl::InfiniteFuture();  // Until the call is counted.
  return entry->second;
}

absl::StatusOr<proto::ExecResult> Node::RunCall(Slot& slot, const proto::ExecRequest& request) {
  slot.started.WaitForNotification();
  const absl::MutexLock lock(slot.mutex);
  if (slot.ending || !slot.start_status.ok()) return NoSuchSandbox(request.sandbox().id());
  if (slot.last_call_id == request.call_id()) return slot.last_result;
  if (!slot.finished_calls.insert(request.call_id()).second) {
    return absl::AlreadyExistsError("the result of call " + request.call_id() + " has been acknowledged");
  }
  const Admission::Turn turn(admission_);
  absl::StatusOr<proto::ExecResult> result =
      slot.ending ? absl::CancelledError() : slot.sandbox->Exec(request.command());
  if (result.ok()) {
    slot.last_call_id = request.call_id();
    slot.last_result = *result;
  } else if (slot.ending.exchange(true)) {
    return NoSuchSandbox(request.sandbox().id());
  }
  return result;
}

absl::StatusOr<proto::ExecResult> Node::Exec(const proto::ExecRequest& request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Slot> slot, Register(request));
  const Call call(*this, slot.get());
  absl::StatusOr<proto::ExecResult> result = RunCall(*slot, request);
  if (slot->ending) Discard(*slot);
  return result;
}

absl::Status Node::Destroy(const proto::SandboxRef& sandbox) {
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(sandbox.epoch()));
  const auto entry = slots_.extract(sandbox.id());
  lock.Release();
  if (entry.empty()) return absl::OkStatus();
  entry.mapped()->ending = true;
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
  const Call call(*this, nullptr);
  std::unique_ptr<Sandbox> sandbox;  // Outlives the turn: its teardown mostly waits for the kernel.
  const Admission::Turn turn(admission_);
  RETURN_IF_ERROR(check_caller());
  ASSIGN_OR_RETURN(sandbox, Sandbox::Create(platform_, request.spec(), [&] { return !check_caller().ok(); }));
  if (request.command().record_changes()) RETURN_IF_ERROR(sandbox->SetBaseline());
  absl::StatusOr<proto::ExecResult> result = sandbox->Exec(request.command());
  if (!result.ok()) RETURN_IF_ERROR(check_caller());
  return result;
}

absl::StatusOr<proto::ClaimReply> Node::Claim(const proto::ClaimRequest& request) {
  const std::set<std::string> keep(request.keep().begin(), request.keep().end());
  proto::ClaimReply reply;
  reply.set_pid(::getpid());
  for (const container::Shortcoming& shortcoming : platform_.host->Shortcomings()) {
    reply.add_unenforced(shortcoming.problem);
  }
  absl::ReleasableMutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckEpoch(request.epoch()));
  const Slots unwanted = TakeIf([&](const std::string& id, const Slot&) { return !keep.contains(id); });
  for (const auto& [id, slot] : slots_) reply.add_alive(id);
  closed_ = request.shut_down() && slots_.empty();
  lock.Release();
  End(unwanted);
  return reply;
}

void Node::Expire() {
  absl::ReleasableMutexLock lock(mutex_);
  const Slots expired = TakeIf([now = absl::Now()](const std::string&, const Slot& slot) {
    return slot.calls_in_progress == 0 && now - slot.last_call > slot.time_to_live;
  });
  lock.Release();
  End(expired);
}

bool Node::ShouldExit(absl::Duration idle_limit) {
  const absl::MutexLock lock(mutex_);
  closed_ |= slots_.empty() && calls_in_progress_ == 0 && absl::Now() - last_call_ > idle_limit;
  return closed_;
}

void Node::Close() {
  absl::ReleasableMutexLock lock(mutex_);
  closed_ = true;
  const Slots all = TakeIf([](const std::string&, const Slot&) { return true; });
  lock.Release();
  End(all);
}

}  // namespace baton::sandbox
