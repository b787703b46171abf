// Drives the real scheduler through a job with faults, in simulated time, and checks its promises on the way.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/scheduler/scheduler.h"

namespace baton {

struct Scenario {
  SchedulerConfig config;
  uint64_t seed = 0;  // Of the timing and the faults.
  // At each event. Half of the crashes come before the scheduler's last decisions are committed, and lose them.
  double crash_chance = 0;
  double adjust_chance = 0;  // That a restart also changes the step count, the caps or the evaluations' spacing.
  std::function<Outcome(const proto::Dispatched&)> judge = [](const proto::Dispatched&) { return Outcome{1}; };
  // The same each time it is asked. Empty: a long-tailed draw.
  std::function<absl::Duration(const proto::Dispatched&)> duration;
};

// What a ledger would hold at the end.
struct History {
  struct Rollout {
    proto::Dispatched dispatched;
    std::optional<Outcome> outcome;
    std::string fate;  // "trained", "evaluated", or the reason it was dropped.
    int64_t trained_at_step = 0;
  };

  std::vector<Rollout> rollouts;
  std::vector<PlannedUpdate> updates;
  std::vector<int64_t> evaluated_steps;
  absl::Duration time;
  absl::Status health;
};

// A job, its faults and its rollouts' fates, all drawn from `seed`.
Scenario RandomScenario(uint64_t seed);

// The error names the first promise that was broken. The same scenario always gives the same result.
absl::StatusOr<History> Simulate(const Scenario& scenario);

}  // namespace baton
