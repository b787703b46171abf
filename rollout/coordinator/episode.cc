#include "rollout/coordinator/episode.h"

#include <utility>

#include "absl/log/check.h"
#include "base/clock.h"
#include "base/status.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/verifier.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;

}  // namespace

Episode::Episode(const EpisodeServices& services, proto::RunTask task, Rollout rollout, bool sandbox_alive)
    : services_(services),
      task_(std::move(task)),
      rollout_(std::move(rollout)),
      sandbox_(std::make_shared<RolloutSandbox>(
          services.sandboxes,
          RolloutSandbox::Owner{.job = services.job,
                                .task = task_.task(),
                                .rollout = rollout_,
                                .record = [this](const Event& event) { CHECK_OK(TryRecord(event)); }},
          sandbox_alive)) {}

void Episode::Advance() {
  if (rollout_.verdict) {
    sandbox_->Release();
    services_.loop.AfterCommit(WhileAlive([this] { services_.on_verdict(rollout_, task_.task()); }));
  } else if (rollout_.stopped) {
    Verify();
  } else if (!rollout_.setup && !task_.task().setup().empty()) {
    RunSetup();
  } else if (const std::optional<Event> ending = ForcedEnding(services_.job, rollout_)) {
    RecordAndAdvance(*ending);
  } else if (const proto::Call* call = rollout_.PendingCall()) {
    RunCall(*call);
  } else if (AgentMove move = services_.agent.Next(rollout_, task_); std::holds_alternative<Event>(move)) {
    RecordAndAdvance(std::get<Event>(move));
  } else {
    Generate(std::get<proto::GenerateRequest>(std::move(move)));
  }
}

void Episode::PauseIfWaitingSince(absl::Time time) {
  if (waiting_for_token_since_ < time) sandbox_->Pause();
}

void Episode::Cancel() {
  services_.inference.Cancel(*this);
  sandbox_->Release();
  if (!rollout_.verdict) CHECK_OK(TryRecord(FailureEvent(proto::CANCELLED, "the job finished first")));
}

absl::Status Episode::TryRecord(const Event& event) {
  const uint32_t position = rollout_.events;
  RETURN_IF_ERROR(rollout_.Apply(event));
  services_.ledger.Append(rollout_.id, position, event);
  return absl::OkStatus();
}

void Episode::RecordAndAdvance(const Event& event) {
  CHECK_OK(TryRecord(event));
  Advance();
}

// The node answers InvalidArgument to what the task asked for, such as an unknown image; trying again cannot help.
void Episode::Fail(const absl::Status& status) {
  RecordAndAdvance(
      FailureEvent(absl::IsInvalidArgument(status) ? proto::TASK_ERROR : proto::INFRA_FAILURE, status.message()));
}

absl::Status Episode::OnTokens(const proto::SampledTokens& sampled) {
  waiting_for_token_since_ = MonotonicNow();
  Event event;
  *event.mutable_sampled() = sampled;
  return TryRecord(event);
}

void Episode::OnRequestEnded(const absl::Status& status) {
  waiting_for_token_since_ = absl::InfiniteFuture();
  status.ok() ? Advance() : Fail(WithContext(status, "inference"));
}

void Episode::Generate(proto::GenerateRequest request) {
  waiting_for_token_since_ = MonotonicNow();
  services_.loop.AfterCommit(WhileAlive([this, request = std::move(request)]() mutable {
    services_.inference.Submit(std::move(request), rollout_.dispatched.group(), *this);
  }));
  sandbox_->Prepare();
}

void Episode::RunSetup() {
  Exec("setup", SetupCommand(task_.task()), [this](proto::ExecResult result) {
    Event event;
    *event.mutable_setup() = std::move(result);
    RecordAndAdvance(event);
  });
}

void Episode::RunCall(const proto::Call& call) {
  auto record = [this](proto::ExecResult result) {
    Event event;
    *event.mutable_result() = std::move(result);
    RecordAndAdvance(event);
  };
  absl::StatusOr<proto::Command> command = CallCommand(services_.job, call, rollout_.CommandSeconds());
  if (command.ok()) return Exec(absl::StrCat("call-", rollout_.Results().size()), *std::move(command), record);
  // Not a direct call: a reply may hold any number of malformed calls, and each would deepen the stack.
  services_.loop.AfterCommit(
      WhileAlive([record, refusal = MalformedCallResult(command.status())] { record(refusal); }));
}

void Episode::Exec(std::string call_id, proto::Command command, std::function<void(proto::ExecResult)> done) {
  sandbox_->Exec(std::move(call_id), std::move(command),
                 [this, done = std::move(done)](absl::StatusOr<proto::ExecResult> result) {
                   result.ok() ? done(*std::move(result)) : Fail(result.status());
                 });
}

void Episode::Verify() {
  const proto::Job& job = services_.job;
  if (rollout_.stopped->reason() == proto::ENVIRONMENT_CRASH) {
    proto::Verdict verdict;
    verdict.set_reward(job.verifier().crash_reward());
    return Conclude(std::move(verdict));
  }
  proto::Command command = VerifyCommand(job, task_.task(), rollout_, /*untouched=*/false);
  if (task_.task().shared_verifier()) {
    return Exec("verify", std::move(command), [this](proto::ExecResult result) { Judge(std::move(result)); });
  }
  sandbox_->Release();
  auto on_result = [this](absl::StatusOr<proto::ExecResult> result) {
    result = RefusalAsCrash(std::move(result));
    result.ok() ? Judge(*std::move(result)) : Fail(result.status());
  };
  services_.sandboxes.RunOnce(VerifierSandbox(job, task_.task(), rollout_), std::move(command), WhileAlive(on_result));
}

void Episode::Judge(proto::ExecResult result) {
  if (ReadReward(result).ok()) return Conclude(MakeVerdict(std::move(result), std::nullopt));
  auto on_control = [this, result = std::move(result)](absl::StatusOr<proto::ExecResult> control) mutable {
    control.ok() ? Conclude(MakeVerdict(std::move(result), *std::move(control))) : Fail(control.status());
  };
  services_.sandboxes.RunOnce(UntouchedSandbox(services_.job, task_.task(), rollout_),
                              VerifyCommand(services_.job, task_.task(), rollout_, /*untouched=*/true),
                              WhileAlive(std::move(on_control)));
}

// The review commits with the verdict, so no reward is ever seen unreviewed.
void Episode::Conclude(proto::Verdict verdict) {
  auto record = [this](absl::StatusOr<proto::Verdict> reviewed) {
    if (!reviewed.ok()) return Fail(WithContext(reviewed.status(), "the audit"));
    Event event;
    *event.mutable_verdict() = *std::move(reviewed);
    RecordAndAdvance(event);
  };
  if (!verdict.has_reward() || services_.job.audit().action() == "off") return record(std::move(verdict));
  services_.reviews.Submit(task_.task(), rollout_, std::move(verdict), WhileAlive(record));
}

}  // namespace baton
