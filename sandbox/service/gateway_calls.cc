#include "sandbox/service/gateway_calls.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "sandbox/requests.h"

namespace baton::sandbox {
namespace {

constexpr absl::Duration kFirstSweep = absl::Seconds(2);
constexpr absl::Duration kLongestSweepInterval = absl::Minutes(1);

}  // namespace

GatewayCalls::GatewayCalls(std::unique_ptr<PlacedIds> ids)
    : ids_(std::move(ids)), sweep_interval_(kLongestSweepInterval), next_sweep_(MonotonicNow() + sweep_interval_) {}

template <typename Request, typename Reply>
absl::Status GatewayCalls::CallSandbox(Errand& errand, Method<NodeStub, Request, Reply> method, Request request,
                                       Reply& reply) {
  const std::string id = request.sandbox().id();
  const std::optional<std::string> placed = ids_->Find(id);
  if (!placed) return absl::NotFoundError("there is no sandbox " + id);
  request.mutable_sandbox()->set_id(*placed);
  errand.set_node(PlacedId::Parse(*placed).node);
  absl::Status status = errand.Exchange(method, request, reply);
  if (absl::IsNotFound(status)) {
    ExpectStrays();
    RETURN_IF_ERROR(ids_->Forget(id, placed));
  }
  return status;
}

absl::Status GatewayCalls::Create(Errand& errand, const proto::CreateSandboxRequest& request,
                                  proto::CreateSandboxReply& /*reply*/) {
  const std::string& id = request.sandbox().id();
  RETURN_IF_ERROR(CheckSandboxId(id));
  proto::UpdateSandboxRequest look;
  *look.mutable_sandbox() = request.sandbox();
  proto::SandboxInfo present;
  if (absl::Status found = Update(errand, look, present); !absl::IsNotFound(found)) return found;

  const PlacedIds::Creation creation = ids_->BeginCreation(id);
  proto::CreateSandboxRequest renamed = request;
  renamed.mutable_sandbox()->set_id(creation.id_on_node);
  errand.set_node("");
  errand.set_id_is_new(creation.is_new);
  proto::CreateSandboxReply made;
  absl::Status status = errand.Exchange(&NodeStub::Create, renamed, made);
  if (!creation.is_new) ExpectStrays();
  if (status.ok()) return ids_->Record(id, creation, made.id().empty() ? creation.id_on_node : made.id());
  const bool is_unanswered =
      absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsDeadlineExceeded(status);
  if (!is_unanswered) ids_->CancelCreation(id, creation);
  return status;
}

absl::Status GatewayCalls::Exec(Errand& errand, const proto::ExecRequest& request, proto::ExecResult& reply) {
  return CallSandbox(errand, &NodeStub::Exec, request, reply);
}

absl::Status GatewayCalls::Destroy(Errand& errand, const proto::SandboxRef& request,
                                   proto::DestroySandboxReply& reply) {
  if (const std::optional<std::string> placed = ids_->Find(request.id())) {
    proto::SandboxRef renamed = request;
    renamed.set_id(*placed);
    RETURN_IF_ERROR(errand.Call(&NodeStub::Destroy, renamed, reply));
  }
  return ids_->Forget(request.id());
}

absl::Status GatewayCalls::RunOnce(Errand& errand, const proto::RunOnceRequest& request, proto::ExecResult& reply) {
  return errand.Exchange(&NodeStub::RunOnce, request, reply);
}

absl::Status GatewayCalls::Pause(Errand& errand, const proto::PauseRequest& request, proto::PauseReply& reply) {
  proto::PauseRequest renamed = request;
  renamed.clear_ids();
  for (const std::string& id : request.ids()) {
    if (const std::optional<std::string> placed = ids_->Find(id)) renamed.add_ids(*placed);
  }
  return errand.Call(&NodeStub::Pause, renamed, reply);
}

absl::Status GatewayCalls::Claim(Errand& errand, const proto::ClaimRequest& request, proto::ClaimReply& reply) {
  proto::ClaimRequest renamed = request;
  renamed.clear_keep();
  for (const std::string& id : request.keep()) {
    if (const std::optional<std::string> placed = ids_->Find(id)) renamed.add_keep(*placed);
  }
  RETURN_IF_ERROR(errand.Call(&NodeStub::Claim, renamed, reply));
  const std::map<std::string, std::string> own_ids = ids_->Inverse();
  std::set<std::string> alive;
  for (const std::string& placed : reply.alive()) {
    if (const auto own = own_ids.find(placed); own != own_ids.end()) alive.insert(own->second);
  }
  reply.mutable_alive()->Assign(alive.begin(), alive.end());
  if (!reply.unreached().empty()) {
    std::cerr << "baton: gave up any sandboxes on the nodes that did not answer: "
              << EscapeForTerminal(absl::StrJoin(reply.unreached(), ", ")) << '\n';
    ExpectStrays();
  }
  return ids_->ForgetAllBut(alive);
}

absl::Status GatewayCalls::Snapshot(Errand& errand, const proto::SnapshotRequest& request,
                                    proto::SnapshotReply& reply) {
  return CallSandbox(errand, &NodeStub::Snapshot, request, reply);
}

absl::Status GatewayCalls::Update(Errand& errand, const proto::UpdateSandboxRequest& request,
                                  proto::SandboxInfo& reply) {
  RETURN_IF_ERROR(CallSandbox(errand, &NodeStub::Update, request, reply));
  reply.set_id(request.sandbox().id());
  return absl::OkStatus();
}

absl::Status GatewayCalls::List(Errand& errand, const proto::ListSandboxesRequest& request,
                                proto::ListSandboxesReply& reply) {
  proto::ListSandboxesReply all;
  RETURN_IF_ERROR(errand.Call(&NodeStub::List, request, all));
  const std::map<std::string, std::string> own_ids = ids_->Inverse();
  for (proto::SandboxInfo& info : *all.mutable_sandboxes()) {
    const auto own = own_ids.find(info.id());
    if (own == own_ids.end()) continue;
    info.set_id(own->second);
    *reply.add_sandboxes() = std::move(info);
  }
  return absl::OkStatus();
}

void GatewayCalls::ExpectStrays() {
  const absl::MutexLock lock(mutex_);
  sweep_interval_ = kFirstSweep;
  next_sweep_ = std::min(next_sweep_, MonotonicNow() + kFirstSweep);
}

void GatewayCalls::SweepIfDue(const Upstream& upstream, uint64_t epoch) {
  {
    const absl::MutexLock lock(mutex_);
    if (MonotonicNow() < next_sweep_) return;
    sweep_interval_ = std::min(1.5 * sweep_interval_, kLongestSweepInterval);
    next_sweep_ = MonotonicNow() + sweep_interval_;
  }
  proto::ListSandboxesRequest request;
  request.set_epoch(epoch);
  proto::ListSandboxesReply all;
  if (!Errand(upstream).Call(&NodeStub::List, request, all).ok()) return;
  std::set<std::string> present;
  for (const proto::SandboxInfo& info : all.sandboxes()) present.insert(info.id());
  for (const std::string& stray : ids_->Strays(std::move(present))) {
    proto::SandboxRef sandbox;
    sandbox.set_epoch(epoch);
    sandbox.set_id(stray);
    proto::DestroySandboxReply done;
    if (!Errand(upstream).Call(&NodeStub::Destroy, sandbox, done).ok()) return;
  }
}

}  // namespace baton::sandbox
