#include "rollout/coordinator/group_setup.h"

#include <utility>

#include "rollout/episode/commands.h"

namespace baton {

void GroupSetup::Restore(const Rollout& rollout) {
  if (!rollout.setup || !undecided()) return;
  proto::RolloutEvent event;
  *event.mutable_setup() = *rollout.setup;
  if (!rollout.setup_layer.image().empty()) *event.mutable_setup_layer() = rollout.setup_layer;
  Publish(event);
}

void GroupSetup::Ask(Answer answer) {
  if (state_ == State::kRunning) return waiting_.push_back(std::move(answer));
  if (state_ == State::kUnasked) state_ = State::kRunning;
  answer(state_ == State::kShared ? &shared_ : nullptr);
}

// A setup that failed has left nothing that anyone needs, so its failure is shared whatever it left.
void GroupSetup::Publish(const proto::RolloutEvent& event) {
  if (!undecided()) return;
  const bool can_share = SetupFailed(event.setup()) || IsFullyRecorded(event.setup());
  state_ = can_share ? State::kShared : State::kRunsInEach;
  if (can_share) shared_ = event;
  for (Answer& answer : std::exchange(waiting_, {})) Ask(std::move(answer));
}

void GroupSetup::GiveUp() {
  if (state_ != State::kRunning) return;
  state_ = State::kUnasked;
  for (Answer& answer : std::exchange(waiting_, {})) Ask(std::move(answer));
}

void GroupSetup::Forget() {
  if (state_ == State::kShared) state_ = State::kUnasked;
}

SetupFrom GroupSetup::SourceFor(const Rollout& rollout) const {
  return layer_failed_ || rollout.setup_layer.image().empty() ? SetupFrom::kRecord : SetupFrom::kLayer;
}

}  // namespace baton
