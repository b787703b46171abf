#include "rollout/coordinator/episode.h"

#include <utility>

#include "absl/log/check.h"
#include "base/clock.h"
#include "base/status.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/endpoint_agent.h"
#include "rollout/episode/image_output.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/verifier.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;

}  // namespace

Episode::Episode(const EpisodeServices& services, proto::RunTask task, Rollout rollout,
                 std::shared_ptr<GroupSetup> group, bool sandbox_alive)
    : services_(services),
      task_(std::move(task)),
      rollout_(std::move(rollout)),
      group_(std::move(group)),
      sandbox_(std::make_shared<RolloutSandbox>(
          services.sandboxes,
          RolloutSandbox::Owner{.job = services.job,
                                .task = task_.task(),
                                .rollout = rollout_,
                                .group = group_,
                                .record = [this](const Event& event) { CHECK_OK(TryRecord(event)); }},
          sandbox_alive)) {
  if (sandbox_alive) harness_waits_.NoteInterruption();
}

void Episode::Advance() {
  if (rollout_.verdict) {
    sandbox_->Release();
    services_.loop.AfterCommit(WhileAlive([this] { services_.on_verdict(rollout_, task_.task()); }));
  } else if (rollout_.stopped) {
    Verify();
  } else if (!rollout_.setup && !task_.task().setup().empty()) {
    AwaitSetup();
  } else if (const std::optional<Event> ending = ForcedEnding(services_.job, task_.task(), rollout_)) {
    RecordAndAdvance(*ending);
  } else if (services_.harness) {
    AdvanceHarness();
  } else if (const proto::Call* call = rollout_.PendingCall()) {
    RunCall(*call);
  } else if (AgentMove move = services_.agent.Next(rollout_, task_); std::holds_alternative<Event>(move)) {
    RecordAndAdvance(std::get<Event>(move));
  } else {
    Generate(std::get<proto::GenerateRequest>(std::move(move)));
  }
}

void Episode::PauseIfWaitingSince(absl::Time time) {
  if (waiting_for_token_since_ >= time) return;
  harness_waits_.NoteInterruption();
  sandbox_->Pause();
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
  if (!rollout_.setup) group_->GiveUp();
  if (absl::IsDataLoss(status) && rollout_.setup && rollout_.Results().size() == 1) group_->Forget();
  RecordAndAdvance(
      FailureEvent(absl::IsInvalidArgument(status) ? proto::TASK_ERROR : proto::INFRA_FAILURE, status.message()));
}

absl::Status Episode::OnTokens(const proto::SampledTokens& sampled) {
  if (reply_ended_early_) return absl::OkStatus();
  waiting_for_token_since_ = MonotonicNow();
  const std::optional<proto::SampledTokens> last =
      services_.harness ? services_.harness->EarlyEnd(rollout_, sampled) : std::nullopt;
  Event event;
  *event.mutable_sampled() = last ? *last : sampled;
  RETURN_IF_ERROR(TryRecord(event));
  if (!last) return absl::OkStatus();
  // Not at once, since the pool is in the middle of this request.
  reply_ended_early_ = true;
  services_.loop.AfterCommit(WhileAlive([this] {
    services_.inference.Cancel(*this);
    reply_ended_early_ = false;
    OnRequestEnded(absl::OkStatus());
  }));
  return absl::OkStatus();
}

absl::Status Episode::OnChatReply(const proto::ChatReply& chat) {
  return TryRecord(ChatReplyEvent(services_.job, task_.task(), rollout_, chat));
}

void Episode::OnRequestEnded(const absl::Status& status) {
  if (reply_ended_early_) return;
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

void Episode::AdvanceHarness() {
  HarnessMove move = services_.harness->Next(rollout_, task_.task());
  if (const auto* event = std::get_if<Event>(&move)) return RecordAndAdvance(*event);
  if (auto* request = std::get_if<proto::GenerateRequest>(&move)) return Generate(std::move(*request));
  Exec(absl::StrCat("harness-", rollout_.harness_steps.size()), std::get<proto::Command>(std::move(move)),
       [this](proto::ExecResult result) {
         DecodeApart([result = std::move(result)]() mutable { return ReadStepOutcome(std::move(result)); },
                     std::bind_front(&Episode::RecordHarnessStep, this));
       });
}

void Episode::RecordHarnessStep(StepOutcome outcome) {
  const bool kept_waiting = harness_waits_.WasKeptWaiting(outcome.result, MonotonicNow());
  for (const Event& event : services_.harness->AfterStep(rollout_, task_.task(), std::move(outcome), kept_waiting)) {
    CHECK_OK(TryRecord(event));
  }
  Advance();
}

// A sandbox from before a restart may have begun the setup already, and then only its own result describes it.
void Episode::AwaitSetup() {
  group_->Ask(WhileAlive([this](const Event* shared) {
    shared == nullptr || sandbox_->exists() ? RunSetup() : RecordAndAdvance(*shared);
  }));
}

// The result is recorded after the snapshot. A restart in between asks the node for it again.
void Episode::RunSetup() {
  Exec("setup", SetupCommand(task_.task()), [this](proto::ExecResult result) {
    if (!group_->undecided()) return FinishSetup(std::move(result), std::nullopt);
    const auto kept = std::make_shared<proto::ExecResult>(std::move(result));
    services_.layers.Make(sandbox_->id(), task_.task(), rollout_.dispatched, *kept,
                          WhileAlive([this, kept](std::optional<proto::SetupLayer> layer) {
                            FinishSetup(std::move(*kept), std::move(layer));
                          }));
  });
}

void Episode::FinishSetup(proto::ExecResult result, std::optional<proto::SetupLayer> layer) {
  Event event;
  *event.mutable_setup() = std::move(result);
  if (layer) {
    *event.mutable_setup_layer() = *std::move(layer);
    sandbox_->Discard();  // Its limits and folders would differ from those of the others.
  }
  group_->Publish(event);
  RecordAndAdvance(event);
}

void Episode::RunCall(const proto::Call& call) {
  absl::StatusOr<proto::Command> command = CallCommand(services_.job, task_.task(), call, rollout_.CommandSeconds());
  if (command.ok()) {
    AllowImageOutput(services_.job.agent(), *command);
    return Exec(absl::StrCat("call-", rollout_.Results().size()), *std::move(command),
                std::bind_front(&Episode::RecordResult, this));
  }
  // Not a direct call: a reply may hold any number of malformed calls, and each would deepen the stack.
  Event refusal;
  *refusal.mutable_result() = MalformedCallResult(command.status());
  services_.loop.AfterCommit(WhileAlive([this, refusal] { RecordAndAdvance(refusal); }));
}

void Episode::RecordResult(proto::ExecResult result) {
  const proto::Job::Agent& limits = services_.job.agent();
  if (!PrintedImage(limits, result)) return RecordAndAdvance(ResultEvent(limits, std::move(result)));
  DecodeApart([&limits, result = std::move(result)]() mutable { return ResultEvent(limits, std::move(result)); },
              std::bind_front(&Episode::RecordAndAdvance, this));
}

void Episode::Exec(std::string call_id, proto::Command command, std::function<void(proto::ExecResult)> done) {
  sandbox_->Exec(std::move(call_id), std::move(command),
                 [this, done = std::move(done)](absl::StatusOr<proto::ExecResult> result) {
                   result.ok() ? done(*std::move(result)) : Fail(result.status());
                 });
}

// The layer is only a cache, so no failure on it counts: not as ours, and least of all as the agent's.
void Episode::RunApart(SpecMaker make_spec, proto::Command command, SandboxLink::OnResult done) {
  const SetupFrom from = group_->SourceFor(rollout_);
  proto::SandboxSpec spec = make_spec(services_.job, task_.task(), rollout_, from);
  if (from == SetupFrom::kLayer) {
    done = [this, make_spec, command, done = std::move(done)](absl::StatusOr<proto::ExecResult> result) mutable {
      if (result.ok()) return done(std::move(result));
      group_->DistrustLayer();
      RunApart(make_spec, std::move(command), std::move(done));
    };
  }
  services_.sandboxes.RunOnce(std::move(spec), std::move(command), WhileAlive(std::move(done)));
}

void Episode::Verify() {
  if (rollout_.stopped->reason() == proto::ENVIRONMENT_CRASH) return JudgeCrash();
  proto::Command command = VerifyCommand(services_.job, task_.task(), rollout_, /*untouched=*/false);
  if (task_.task().shared_verifier()) {
    return Exec("verify", std::move(command), [this](proto::ExecResult result) { Judge(std::move(result)); });
  }
  sandbox_->Release();
  RunApart(VerifierSandbox, std::move(command), [this](absl::StatusOr<proto::ExecResult> result) {
    result = RefusalAsCrash(std::move(result));
    result.ok() ? Judge(*std::move(result)) : Fail(result.status());
  });
}

void Episode::JudgeCrash() {
  if (!HasOwnImage(task_.task())) return Conclude(CrashVerdict(services_.job, std::nullopt));
  sandbox_->Release();
  RunApart(StartingSandbox, TrialCommand(), [this](absl::StatusOr<proto::ExecResult> trial) {
    trial.ok() ? Conclude(CrashVerdict(services_.job, *std::move(trial))) : Fail(trial.status());
  });
}

void Episode::Judge(proto::ExecResult result) {
  if (ReadReward(task_.task(), result).ok())
    return Conclude(MakeVerdict(task_.task(), std::move(result), std::nullopt));
  auto on_control = [this, result = std::move(result)](absl::StatusOr<proto::ExecResult> control) mutable {
    control.ok() ? Conclude(MakeVerdict(task_.task(), std::move(result), *std::move(control))) : Fail(control.status());
  };
  RunApart(UntouchedSandbox, VerifyCommand(services_.job, task_.task(), rollout_, /*untouched=*/true),
           std::move(on_control));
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
