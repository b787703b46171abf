// Whether a task can teach anything: its solution must pass, and doing nothing must not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/ledger.pb.h"

namespace baton {

struct TaskCheck {
  std::string stage;  // At which the task proved broken. Empty if it is sound.
  std::string reason;
  std::optional<double> noop_reward;
  std::optional<double> oracle_reward;
  bool was_remembered = false;
};

// One for each of `tasks`, which are the run's. A pass is remembered in Baton's cache as soon as it is known, for that
// very task, images and limits, and is trusted unless `again`. An error is the platform's, and no task's.
absl::StatusOr<std::vector<TaskCheck>> CheckTasks(const proto::Run& run, const std::vector<const proto::Task*>& tasks,
                                                  int jobs, bool again);

}  // namespace baton
