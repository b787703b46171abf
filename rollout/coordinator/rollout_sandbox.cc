#include "rollout/coordinator/rollout_sandbox.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "rollout/episode/sandbox_specs.h"

namespace baton {
namespace {

constexpr int kMaxLosses = 3;  // During one command.

}  // namespace

RolloutSandbox::RolloutSandbox(SandboxLink& link, Owner owner, bool alive)
    : link_(link),
      owner_(std::move(owner)),
      id_(Id(owner_.rollout.id, owner_.rollout.rebuilds)),
      state_(alive ? State::kAwake : State::kAbsent),
      on_layer_(owner_.group->SourceFor(owner_.rollout) == SetupFrom::kLayer) {}

std::string RolloutSandbox::Id(uint64_t rollout, int rebuilds) {
  return absl::StrCat("rollout-", rollout, "-", rebuilds);
}

void RolloutSandbox::Prepare() {
  if (state_ != State::kAbsent || owner_.job.agent().kind() == "reply") return;
  const Rollout& rollout = owner_.rollout;
  if (rollout.Results().size() == (rollout.setup && IsFullyRecorded(*rollout.setup) ? 1 : 0)) Build();
}

void RolloutSandbox::Discard() {
  state_ = State::kChanging;
  link_.Destroy(id_, [self = shared_from_this()] { self->Settle(State::kAbsent); });
}

void RolloutSandbox::Pause() {
  if (state_ != State::kAwake) return;
  // A command must wait for the reply. If it overtook the pause it would be frozen, with nothing to wake it.
  state_ = State::kChanging;
  link_.Pause(id_, [self = shared_from_this()] { self->Settle(State::kPaused); });
}

void RolloutSandbox::Exec(std::string call_id, proto::Command command, SandboxLink::OnResult done) {
  call_ = {std::move(call_id), std::move(command), std::move(done)};
  Advance();
}

void RolloutSandbox::Release() {
  if (std::exchange(released_, true)) return;
  call_.reset();
  Advance();
}

void RolloutSandbox::Settle(State state) {
  state_ = state;
  Advance();
}

void RolloutSandbox::Advance() {
  if (state_ == State::kChanging) return;
  if (released_ && std::exchange(state_, State::kAbsent) != State::kAbsent) link_.Destroy(id_, [] {});
  if (!call_) return;
  if (state_ == State::kAbsent) return Build();
  state_ = State::kAwake;
  link_.Exec(id_, call_->id, call_->command, [self = shared_from_this()](absl::StatusOr<proto::ExecResult> result) {
    if (!result.ok()) return self->OnError(result.status());
    self->losses_ = 0;
    self->Finish(std::move(result));
  });
}

void RolloutSandbox::Finish(absl::StatusOr<proto::ExecResult> result) {
  if (call_) std::exchange(call_, std::nullopt)->done(std::move(result));
}

// For a command, first run or replayed.
void RolloutSandbox::OnError(const absl::Status& status) {
  if (absl::IsNotFound(status) && ++losses_ <= kMaxLosses) return Settle(State::kAbsent);
  if (absl::IsInternal(status) && on_layer_ && !released_) {
    owner_.group->DistrustLayer();
    return Discard();
  }
  if (state_ == State::kChanging) state_ = State::kAwake;
  released_ ? Advance() : Finish(status);
}

// Files and the shell's state are in the record. Processes, special files and huge ones are not, so to have them
// back the commands run again, and repeat whatever they did through the task's network. A setup that the record does
// hold is not among them, since it need not give the same files twice.
void RolloutSandbox::Build() {
  const auto& [job, task, rollout, group, record] = owner_;
  std::vector<RecordedCommand> commands = RecordedCommands(job, task, rollout);
  const bool has_recorded_setup = rollout.setup && IsFullyRecorded(*rollout.setup);
  if (has_recorded_setup) commands.erase(commands.begin());
  const bool by_replay =
      (!commands.empty() && commands.back().result->background_processes()) ||
      std::ranges::any_of(commands, [](const RecordedCommand& one) { return one.result->unrecorded_paths_size() > 0; });
  const SetupFrom from = group->SourceFor(rollout);
  on_layer_ = from == SetupFrom::kLayer;
  state_ = State::kChanging;
  id_ = Id(rollout.id, rollout.rebuilds + (commands.empty() ? 0 : 1));
  auto on_created = [self = shared_from_this(), commands = std::move(commands),
                     by_replay](const absl::Status& status) mutable {
    if (!status.ok() && self->on_layer_ && !self->released_) {
      self->owner_.group->DistrustLayer();
      self->Build();
    } else if (!status.ok()) {
      self->state_ = State::kAbsent;
      self->Finish(status);
    } else if (commands.empty() || self->released_) {
      self->Settle(State::kAwake);
    } else {
      by_replay ? self->Replay(std::move(commands), 0) : self->OnRebuilt(/*by_replay=*/false);
    }
  };
  link_.Create(id_,
               !by_replay           ? AgentSandbox(job, task, rollout, from)
               : has_recorded_setup ? StartingSandbox(job, task, rollout, from)
                                    : WatchedSandbox(job, task),
               std::move(on_created));
}

void RolloutSandbox::Replay(std::vector<RecordedCommand> commands, size_t next) {
  if (next == commands.size()) return OnRebuilt(/*by_replay=*/true);
  proto::Command command = std::move(commands[next].command);
  auto on_result = [self = shared_from_this(), commands = std::move(commands),
                    next](absl::StatusOr<proto::ExecResult> result) mutable {
    if (self->released_) return self->Settle(State::kAwake);
    if (!result.ok()) return self->OnError(result.status());
    const std::optional<std::string> divergence =
        Divergence(commands[next], AsRecorded(commands[next], *std::move(result)));
    if (!divergence) return self->Replay(std::move(commands), next + 1);
    self->OnError(absl::AbortedError("the sandbox was lost with processes or files that the record cannot hold, and " +
                                     *divergence));
  };
  link_.Exec(id_, absl::StrCat("replay-", next), std::move(command), std::move(on_result));
}

void RolloutSandbox::OnRebuilt(bool by_replay) {
  proto::RolloutEvent event;
  event.mutable_rebuilt()->set_by_replay(by_replay);
  owner_.record(event);
  Settle(State::kAwake);
}

}  // namespace baton
