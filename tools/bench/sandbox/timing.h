// Timing several contenders in turns.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "base/status.h"
#include "tools/bench/measure.h"

namespace baton {

using Work = std::function<absl::Status()>;

inline absl::StatusOr<double> Milliseconds(const Work& work) {
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(work());
  return absl::ToDoubleMilliseconds(MonotonicNow() - start);
}

// The median of each, after one round that is not timed. `rest` comes before each turn, so that what the kernel does in
// the background for one contender is not charged to the next.
inline absl::StatusOr<std::map<std::string, double>> MedianMilliseconds(const std::map<std::string, Work>& contenders,
                                                                        int rounds, absl::Duration rest) {
  std::map<std::string, std::vector<double>> times;
  for (int round = 0; round <= rounds; ++round) {
    for (const auto& [name, work] : contenders) {
      absl::SleepFor(rest);
      ASSIGN_OR_RETURN(const double time, Milliseconds(work));
      if (round > 0) times[name].push_back(time);
    }
  }
  std::map<std::string, double> medians;
  for (const auto& [name, all] : times) medians[name] = Median(all);
  return medians;
}

// Does `work` so many times, back to back on `threads` threads.
inline absl::Status Repeat(const Work& work, int times, int threads) {
  std::atomic<int> started = 0;
  std::vector<absl::Status> outcomes(threads);
  {
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (absl::Status& outcome : outcomes) {
      workers.emplace_back([&] {
        while (outcome.ok() && started++ < times) outcome = work();
      });
    }
  }
  for (const absl::Status& outcome : outcomes) RETURN_IF_ERROR(outcome);
  return absl::OkStatus();
}

}  // namespace baton
