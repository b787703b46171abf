#include "rollout/episode/room.h"

#include <atomic>
#include <cstdio>

#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/text.h"

namespace baton {

absl::Status WaitForRoom(absl::FunctionRef<absl::Status()> attempt) {
  static std::atomic<bool> announced = false;
  for (const absl::Time give_up = MonotonicNow() + absl::Minutes(30);; absl::SleepFor(absl::Milliseconds(500))) {
    absl::Status status = attempt();
    if (!absl::IsResourceExhausted(status) || MonotonicNow() > give_up) return status;
    if (!announced.exchange(true)) {
      std::fprintf(stderr, "waiting for room for a sandbox: %s\n", EscapeForTerminal(status.message()).c_str());
    }
  }
}

}  // namespace baton
