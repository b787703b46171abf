#include "sandbox/kept_sandbox.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/fault_point.h"
#include "base/status.h"
#include "sandbox/container/guest_socket.h"
#include "sandbox/container/replace_file.h"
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
  state.set_created_unix_nanos(absl::ToUnixNanos(absl::Now()));
  state.MergeFrom(kept->sandbox_->Progress());
  RETURN_IF_ERROR(kept->journal_.Append(state));
  kept->NoteOrigin();
  if (const double lifetime = request.spec().lifetime_seconds(); lifetime > 0) {
    RETURN_IF_ERROR(kept->SetDeadline(MonotonicNow() + absl::Seconds(lifetime)));
  }
  FaultPoint("node-create-stored");
  return kept;
}

absl::Status KeptSandbox::TakeOver(const Platform& platform, std::function<bool()> cancelled) {
  ASSIGN_OR_RETURN(Lease lease, Lease::Open(files_.lease));
  if (lease.expiry() <= MonotonicNow()) return absl::NotFoundError("its lease has run out");
  ASSIGN_OR_RETURN(journal_, Journal::Read(files_.journal));
  if (state().id().empty()) return absl::NotFoundError("its journal is empty");
  NoteOrigin();
  const absl::MutexLock lock(settings_mutex_);
  const absl::StatusOr<std::string> settings = ReadFile(files_.settings);
  if (settings.ok() ? !settings_.ParseFromString(*settings) : !absl::IsNotFound(settings.status())) {
    return absl::DataLossError(files_.settings.string() + " cannot be read");
  }
  proto::SandboxState present = state();
  if (settings_.has_network()) *present.mutable_spec()->mutable_network() = settings_.network();
  ASSIGN_OR_RETURN(sandbox_, Sandbox::Adopt(platform, present, std::move(lease), files_, std::move(cancelled)));
  return absl::OkStatus();
}

void KeptSandbox::AttachIfPrompt() {
  const bool is_held = sandbox_->freezer().Has(Freezer::kPaused) && !sandbox_->freezer().spares_guest();
  if (state().calls_finished() == state().calls_size() && !is_held) sandbox_->AwaitAttachment();
}

void KeptSandbox::NoteOrigin() {
  origin_.set_id(state().id());
  *origin_.mutable_spec() = state().spec();
  origin_.set_created(absl::ToDoubleSeconds(absl::Nanoseconds(state().created_unix_nanos())));
}

absl::Status KeptSandbox::StoreSettings() {
  return AsOurFailure(container::ReplaceFile(files_.settings, settings_.SerializeAsString()).status());
}

absl::Time KeptSandbox::deadline() const {
  const absl::MutexLock lock(settings_mutex_);
  return settings_.deadline_nanos() == 0 ? absl::InfiniteFuture() : absl::FromUnixNanos(settings_.deadline_nanos());
}

absl::Status KeptSandbox::SetDeadline(absl::Time deadline) {
  const absl::MutexLock lock(settings_mutex_);
  settings_.set_deadline_nanos(deadline == absl::InfiniteFuture() ? 0 : absl::ToUnixNanos(deadline));
  return StoreSettings();
}

absl::Status KeptSandbox::SetNetwork(const proto::Network& rules) {
  const absl::MutexLock lock(settings_mutex_);
  const proto::Network& present = settings_.has_network() ? settings_.network() : origin_.spec().network();
  if (origin_.spec().has_network() && rules.SerializeAsString() == present.SerializeAsString()) return absl::OkStatus();
  RETURN_IF_ERROR(sandbox_->SetNetwork(rules));
  *settings_.mutable_network() = rules;
  return StoreSettings();
}

proto::SandboxInfo KeptSandbox::Describe() const {
  proto::SandboxInfo info = origin_;
  if (const absl::Time end = deadline(); end != absl::InfiniteFuture()) {
    info.set_ends(absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch() + (end - MonotonicNow())));
  }
  const absl::MutexLock lock(settings_mutex_);
  if (settings_.has_network()) *info.mutable_spec()->mutable_network() = settings_.network();
  return info;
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

absl::StatusOr<proto::ExecResult> KeptSandbox::FinishLastCall(const proto::Command& command, bool was_of_dead_node) {
  const int losses_before = sandbox_->connection_losses();
  ASSIGN_OR_RETURN(proto::ExecResult result, sandbox_->Exec(command, state().calls_size()));
  if (was_of_dead_node || sandbox_->connection_losses() != losses_before)
    RETURN_IF_ERROR(ExcuseLostConnections(command, result));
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

// A failure that may come of our closing its connections must not be scored, so a caller that can rebuild the sandbox
// is made to.
absl::Status KeptSandbox::ExcuseLostConnections(const proto::Command& command, const proto::ExecResult& result) const {
  const bool is_of_rollout = command.record_changes() || command.fresh_shell();
  const bool may_have_failed =
      result.exit_code() != 0 || command.has_harness();  // A harness hides its commands' codes.
  if (is_of_rollout && may_have_failed && !Describe().spec().network().allow().empty()) {
    return absl::NotFoundError("the command failed after a restart of the node or a pause had closed its connections");
  }
  return absl::OkStatus();
}

absl::StatusOr<proto::ExecResult> KeptSandbox::Exec(const proto::ExecRequest& request, const std::string& digest,
                                                    Admission& admission) {
  const auto& calls = state().calls();
  const auto known = std::ranges::find(calls, request.call_id(), &proto::SandboxState::Call::id);
  if (known == calls.end()) {
    const Admission::Turn turn(admission);
    if (request.command().has_network()) RETURN_IF_ERROR(SetNetwork(request.command().network()));
    proto::SandboxState update;
    proto::SandboxState::Call& call = *update.add_calls();
    call.set_id(request.call_id());
    call.set_command_digest(digest);
    call.set_timeout_millis(TimeoutMillis(request.command()));
    update.set_result("");
    RETURN_IF_ERROR(journal_.Append(update));
    FaultPoint("node-exec-before-send");
    return FinishLastCall(request.command(), /*was_of_dead_node=*/false);
  }
  if (known + 1 != calls.end()) {
    return absl::AlreadyExistsError("the result of call " + request.call_id() + " has been acknowledged");
  }
  if (state().calls_finished() < calls.size()) return FinishLastCall(request.command(), /*was_of_dead_node=*/true);
  proto::ExecResult result;
  if (!result.ParseFromString(state().result())) return absl::DataLossError(files_.journal.string() + " is damaged");
  return result;
}

}  // namespace baton::sandbox
