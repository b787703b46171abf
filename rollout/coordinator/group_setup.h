// A task's setup, which runs once for a whole group.
#pragma once

#include <deque>

#include "absl/functional/any_invocable.h"
#include "proto/ledger.pb.h"
#include "rollout/episode/sandbox_specs.h"
#include "rollout/record/rollout.h"

namespace baton {

// The first rollout to ask runs the setup, and the others copy its result into their own records. So each record stands
// alone, and a restart loses nothing that the group's open rollouts cannot tell again. Loop thread only.
class GroupSetup {
 public:
  // Gets the event to record, or null if the rollout is to run the setup itself and then call Publish or GiveUp.
  using Answer = absl::AnyInvocable<void(const proto::RolloutEvent*)>;

  // For each of the group's open rollouts, before any asks.
  void Restore(const Rollout& rollout);

  // Answers at once, unless another rollout is running the setup and it may yet prove fit to share.
  void Ask(Answer answer);

  // Whether the next result to be published decides for the group.
  bool undecided() const { return state_ == State::kUnasked || state_ == State::kRunning; }

  void Publish(const proto::RolloutEvent& event);

  // The setup gave no result, so the next in line runs it.
  void GiveUp();

  // The shared result names a file that is damaged, so a retry runs the setup again.
  void Forget();

  // The layer, until DistrustLayer.
  SetupFrom SourceFor(const Rollout& rollout) const;
  void DistrustLayer() { layer_failed_ = true; }

 private:
  enum class State { kUnasked, kRunning, kShared, kRunsInEach };

  State state_ = State::kUnasked;
  proto::RolloutEvent shared_;
  std::deque<Answer> waiting_;
  bool layer_failed_ = false;
};

}  // namespace baton
