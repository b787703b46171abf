#pragma once

#include <utility>

#include "absl/time/time.h"
#include "proto/sandbox.pb.h"

namespace baton {

// Tells whether we may have kept a harness waiting, in which case its giving up is not the agent's doing.
class HarnessWaits {
 public:
  // The harness may be waiting for the response of the next step, or have sent the request that this step returns.
  void NoteInterruption() { suspect_steps_ = 2; }

  // For each step, once it has ended.
  bool WasKeptWaiting(const proto::ExecResult& step, absl::Time now) {
    // What the step itself did not take, its request spent in our queues and with the model.
    constexpr absl::Duration kLongestFairWait = absl::Seconds(5);
    if (now - std::exchange(last_step_, now) - absl::Seconds(step.seconds()) > kLongestFairWait) NoteInterruption();
    const bool kept_waiting = suspect_steps_ > 0;
    if (kept_waiting && !step.harness().response_lost()) --suspect_steps_;
    return kept_waiting;
  }

 private:
  absl::Time last_step_ = absl::InfiniteFuture();
  int suspect_steps_ = 0;  // How many more may answer a request that we held up.
};

}  // namespace baton
