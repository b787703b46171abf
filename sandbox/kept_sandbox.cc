#include "sandbox/kept_sandbox.h"

#include <algorithm>

#include "base/clock.h"
#include "base/fault_point.h"
#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/requests.h"

namespace baton::sandbox {

absl::StatusOr<std::unique_ptr<KeptSandbox>> KeptSandbox::Create(const Platform& platform, const SandboxFiles& files,
                                                                 const proto::CreateSandboxRequest& request,
                                                                 std::function<bool()> cancelled) {
  std::unique_ptr<KeptSandbox> kept(new KeptSandbox(files));
  ASSIGN_OR_RETURN(kept->sandbox_, Sandbox::Create(platform, request.spec(), std::move(cancelled), files));
  RETURN_IF_ERROR(kept->sandbox_->SetBaseline());
  proto::SandboxState state = kept->sandbox_->Describe();
  state.set_id(request.sandbox().id());
  state.set_ttl_seconds(absl::ToDoubleSeconds(TimeToLive(request.spec())));
  state.MergeFrom(kept->sandbox_->Progress());
  RETURN_IF_ERROR(kept->journal_.Append(state));
  FaultPoint("node-create-stored");
  return kept;
}

absl::Status KeptSandbox::TakeOver(const Platform& platform, std::function<bool()> cancelled) {
  ASSIGN_OR_RETURN(Lease lease, Lease::Open(files_.lease));
  if (lease.expiry() <= MonotonicNow()) return absl::NotFoundError("its lease has run out");
  ASSIGN_OR_RETURN(journal_, Journal::Read(files_.journal));
  if (state().id().empty()) return absl::NotFoundError("its journal is empty");
  ASSIGN_OR_RETURN(sandbox_, Sandbox::Adopt(platform, state(), std::move(lease), files_.socket, std::move(cancelled)));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<KeptSandbox>> KeptSandbox::Adopt(const Platform& platform, const SandboxFiles& files,
                                                                std::function<bool()> cancelled) {
  std::unique_ptr<KeptSandbox> kept(new KeptSandbox(files));
  absl::Status status = kept->TakeOver(platform, std::move(cancelled));
  if (status.ok()) return kept;
  // We know no pid that is surely the guest's, so it has to end itself.
  if (const absl::StatusOr<Lease> lease = Lease::Open(files.lease); lease.ok()) lease->Revoke().IgnoreError();
  container::Nudge(files.socket).IgnoreError();
  return status;
}

KeptSandbox::~KeptSandbox() {
  sandbox_.reset();
  files_.Remove();
}

absl::StatusOr<proto::ExecResult> KeptSandbox::FinishLastCall(const proto::Command& command) {
  ASSIGN_OR_RETURN(proto::ExecResult result, sandbox_->Exec(command, state().calls_size()));
  if (result.has_evidence() && state().calls_finished() + 1 < state().calls_size()) {
    result.mutable_evidence()->add_gaps("A call was abandoned when the node restarted, and its evidence was lost.");
  }
  proto::SandboxState update = sandbox_->Progress();
  if (update.baseline() == state().baseline()) update.clear_baseline();
  update.set_calls_finished(state().calls_size());
  update.set_result(result.SerializeAsString());
  RETURN_IF_ERROR(journal_.Append(update));
  FaultPoint("node-exec-recorded");
  return result;
}

absl::StatusOr<proto::ExecResult> KeptSandbox::Exec(const proto::ExecRequest& request, const std::string& digest,
                                                    Admission& admission) {
  const auto& calls = state().calls();
  const auto known = std::ranges::find(calls, request.call_id(), &proto::SandboxState::Call::id);
  if (known == calls.end()) {
    const Admission::Turn turn(admission);
    proto::SandboxState update;
    proto::SandboxState::Call& call = *update.add_calls();
    call.set_id(request.call_id());
    call.set_command_digest(digest);
    call.set_timeout_millis(TimeoutMillis(request.command()));
    update.set_result("");
    RETURN_IF_ERROR(journal_.Append(update));
    FaultPoint("node-exec-before-send");
    return FinishLastCall(request.command());
  }
  if (known + 1 != calls.end()) {
    return absl::AlreadyExistsError("the result of call " + request.call_id() + " has been acknowledged");
  }
  if (state().calls_finished() < calls.size()) return FinishLastCall(request.command());
  proto::ExecResult result;
  if (!result.ParseFromString(state().result())) return absl::DataLossError(files_.journal.string() + " is damaged");
  return result;
}

}  // namespace baton::sandbox
