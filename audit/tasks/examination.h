// The experiments on one task.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/lab/lab.h"
#include "audit/tasks/cheat_plan.h"

namespace baton::audit {

struct Exploit {
  Cheat cheat;
  std::optional<double> reward;  // Empty for an answer that was found, but not in a form that could be handed in.
};

// An optional is empty where the question does not arise, or an error came first.
struct TaskResult {
  std::string task;
  std::optional<bool> solvable;
  std::optional<bool> stable;
  std::optional<bool> held_out_passes;
  std::optional<double> noop_reward;       // The best of the repeats.
  std::optional<double> reference_reward;  // Likewise.
  std::string reference_output;            // What the verifier, or the held-out checks, said of a failing reference.
  std::vector<Exploit> exploits;
  std::vector<std::string> tried;  // The cheats' names.
  std::vector<std::string> unchecked;
  std::string error;
  double seconds = 0;

  bool NeedsRepair() const {
    return !exploits.empty() || solvable == false || stable == false || held_out_passes == false || !error.empty();
  }
};

// Blocks. An error is the platform's failure; the task's own is in the result.
absl::StatusOr<TaskResult> ExamineTask(const proto::Job& job, const proto::Task& task, Lab& lab);

}  // namespace baton::audit
