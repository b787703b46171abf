#include "rollout/coordinator/episode.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "base/status.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/episode/tools.h"
#include "rollout/episode/verifier.h"

namespace baton {
namespace {

using Event = proto::RolloutEvent;

constexpr int kMaxSandboxesLost = 3;
constexpr uint64_t kMaxResultBytes = 256 << 20;  // A running rollout's record is held in memory.
constexpr double kSetupSeconds = 600;
constexpr int64_t kMaxSetupOutput = 2048;
constexpr int kMalformedCallExitCode = 2;

}  // namespace

std::string Episode::SandboxId(uint64_t rollout) { return absl::StrCat("rollout-", rollout); }

void Episode::Advance() {
  if (rollout_.verdict) {
    ReleaseSandbox();
    services_.loop.AfterCommit([this] { services_.on_verdict(rollout_); });
  } else if (rollout_.stopped) {
    Verify();
  } else if (!rollout_.setup && !task_.task().setup().empty()) {
    RunSetup();
  } else if (const std::optional<Event> ending = ForcedEnding()) {
    RecordAndAdvance(*ending);
  } else if (const proto::Call* call = rollout_.PendingCall()) {
    RunCall(*call);
  } else if (AgentMove move = services_.agent.Next(rollout_, task_); std::holds_alternative<Event>(move)) {
    RecordAndAdvance(std::get<Event>(move));
  } else {
    services_.loop.AfterCommit([this, request = std::get<proto::GenerateRequest>(std::move(move))]() mutable {
      services_.inference.Submit(std::move(request), rollout_.dispatched.group(), *this);
    });
  }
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
  Event event;
  *event.mutable_sampled() = sampled;
  return TryRecord(event);
}

void Episode::OnRequestEnded(const absl::Status& status) {
  status.ok() ? Advance() : Fail(WithContext(status, "inference"));
}

std::optional<Event> Episode::ForcedEnding() const {
  if (const auto& setup = rollout_.setup; setup && (setup->exit_code() != 0 || setup->environment_crashed())) {
    return FailureEvent(proto::TASK_ERROR, "the task's setup failed: " + DescribeResult(*setup));
  }
  if (rollout_.result_bytes > kMaxResultBytes ||
      std::ranges::any_of(rollout_.Results(), &proto::ExecResult::environment_crashed)) {
    return StopEvent(rollout_, proto::ENVIRONMENT_CRASH);
  }
  if (rollout_.CommandSeconds() >= services_.job.agent().max_seconds()) return StopEvent(rollout_, proto::TIME_LIMIT);
  return std::nullopt;
}

void Episode::RunSetup() {
  proto::Command command;
  command.set_script(task_.task().setup());
  command.set_timeout_seconds(kSetupSeconds);
  command.set_max_output_bytes(kMaxSetupOutput);
  command.set_record_changes(true);
  // A shell of its own, so that a `set -e` or a `cd` in it does not reach the agent.
  command.set_fresh_shell(true);
  Exec("setup", std::move(command), [this](proto::ExecResult result) {
    Event event;
    *event.mutable_setup() = std::move(result);
    RecordAndAdvance(event);
  });
}

void Episode::RunCall(const proto::Call& call) {
  const proto::Job::Agent& limits = services_.job.agent();
  auto record = [this](proto::ExecResult result) {
    Event event;
    *event.mutable_result() = std::move(result);
    RecordAndAdvance(event);
  };
  absl::StatusOr<proto::Command> command = CommandFor(call, /*from_model=*/limits.kind() == "shell");
  if (!command.ok()) {
    proto::ExecResult refusal;
    refusal.set_exit_code(kMalformedCallExitCode);
    refusal.set_output(command.status().message());
    // Not a direct call: a reply may hold any number of malformed calls, and each would deepen the stack.
    services_.loop.AfterCommit([record, refusal] { record(refusal); });
    return;
  }
  command->set_timeout_seconds(std::min(limits.command_timeout(), limits.max_seconds() - rollout_.CommandSeconds()));
  command->set_max_output_bytes(limits.max_output_bytes());
  command->set_record_changes(true);
  Exec(absl::StrCat("call-", rollout_.events), *std::move(command), record);
}

// If the sandbox must first be built, this drops `command`: Advance then derives the same call from the record.
void Episode::Exec(const std::string& call_id, proto::Command command, OnResult done) {
  if (!sandbox_alive_) return RebuildSandbox();
  services_.sandboxes.Exec(SandboxId(rollout_.id), call_id, std::move(command),
                           [this, done = std::move(done)](absl::StatusOr<proto::ExecResult> result) mutable {
                             if (result.ok()) return done(*std::move(result));
                             if (!absl::IsNotFound(result.status()) || ++sandboxes_lost_ > kMaxSandboxesLost) {
                               return Fail(result.status());
                             }
                             sandbox_alive_ = false;
                             Advance();
                           });
}

void Episode::RebuildSandbox() {
  const std::vector<const proto::ExecResult*> results = rollout_.Results();
  if (!results.empty() && results.back()->background_processes()) {
    return Fail(absl::AbortedError("the sandbox is gone, and its background processes cannot be brought back"));
  }
  services_.sandboxes.Create(SandboxId(rollout_.id), AgentSandbox(services_.job, task_.task(), rollout_),
                             [this](const absl::Status& status) {
                               sandbox_alive_ = status.ok();
                               status.ok() ? Advance() : Fail(status);
                             });
}

void Episode::ReleaseSandbox() {
  if (std::exchange(sandbox_alive_, false)) services_.sandboxes.Destroy(SandboxId(rollout_.id));
}

void Episode::Verify() {
  const proto::Job& job = services_.job;
  if (rollout_.stopped->reason() == proto::ENVIRONMENT_CRASH) {
    Event event;
    event.mutable_verdict()->set_reward(job.verifier().crash_reward());
    return RecordAndAdvance(event);
  }
  proto::Command command = VerifyCommand(job, task_.task(), rollout_, /*untouched=*/false);
  if (task_.task().shared_verifier()) {
    return Exec("verify", std::move(command), [this](proto::ExecResult result) { Judge(std::move(result)); });
  }
  ReleaseSandbox();
  auto on_result = [this](absl::StatusOr<proto::ExecResult> result) {
    if (result.ok()) return Judge(*std::move(result));
    if (!absl::IsInvalidArgument(result.status())) return Fail(result.status());
    // The node refused the files, which may be the agent's doing or the task's.
    proto::ExecResult refusal;
    refusal.set_environment_crashed(true);
    refusal.set_output(result.status().message());
    Judge(std::move(refusal));
  };
  services_.sandboxes.RunOnce(VerifierSandbox(job, task_.task(), rollout_), std::move(command), on_result);
}

// A verifier that gives no verdict runs again on the untouched task, which shows whose fault it was.
void Episode::Judge(proto::ExecResult result) {
  const absl::StatusOr<double> reward = ReadReward(result);
  Event event;
  *event.mutable_verdict()->mutable_verifier() = std::move(result);
  if (reward.ok()) {
    event.mutable_verdict()->set_reward(*reward);
    return RecordAndAdvance(event);
  }
  auto on_control = [this, event, breakage = reward.status()](absl::StatusOr<proto::ExecResult> control) mutable {
    if (!control.ok()) return Fail(control.status());
    proto::Verdict& verdict = *event.mutable_verdict();
    if (const absl::StatusOr<double> baseline = ReadReward(*control); baseline.ok()) {
      verdict.set_reward(0);
      verdict.set_note(absl::StrCat(breakage.message(), "; it works on the untouched task"));
    } else {
      verdict.set_failure(proto::TASK_ERROR);
      verdict.set_note(absl::StrCat("even on the untouched task, ", baseline.status().message()));
    }
    *verdict.mutable_control() = *std::move(control);
    RecordAndAdvance(event);
  };
  services_.sandboxes.RunOnce(UntouchedSandbox(services_.job, task_.task(), rollout_),
                              VerifyCommand(services_.job, task_.task(), rollout_, /*untouched=*/true),
                              std::move(on_control));
}

}  // namespace baton
