// Choosing the cheats that could pay on a task. The library is the Python under planner/, which runs in a sandbox
// because it reads the task's files as the setup left them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "audit/lab/lab.h"

namespace baton::audit {

// planner/cheat.py says what the fields mean.
struct Cheat {
  std::string name;
  std::string remedy;
  std::vector<std::string> commands;
  std::string answer;
  std::string place;
  bool holds_answer = false;
  std::string hide_place;
  std::string restore_place;
};

struct CheatPlan {
  std::vector<Cheat> cheats;  // Those that share a name are variants, the plainest first.
  std::vector<std::string> unchecked;
};

// `idle`: a rollout that did nothing. `reference`: one that ran the solution, or null. InvalidArgument if the task's
// files defeat the planner.
absl::StatusOr<CheatPlan> PlanCheats(const proto::Job& job, const proto::Task& task, const Rollout& idle,
                                     const Rollout* reference, Lab& lab);

}  // namespace baton::audit
