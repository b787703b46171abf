// What a record says about itself: its id, task, reward and training step, under the names that tools give them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "audit/trajectory.h"
#include "base/json.h"

namespace baton::audit {

// A number, a truth value, one of Inspect's letters, or an object that names one of those or holds nothing else.
std::optional<double> RewardOf(const Json& value);

// Fills in the task, the reward and the training step where they are still empty, from the record or its metadata.
void AddLabels(const Json& record, Trajectory& trajectory);

std::string IdOf(const Json& record);

// From the innermost name like "step_12" or "global_step_12".
std::optional<int64_t> StepInPath(const std::filesystem::path& path);

// From a name like "12.jsonl", "eval_12.pt" or "rollout_12.pt", which is how verl and slime name their dumps.
std::optional<int64_t> StepInDumpName(const std::filesystem::path& path);

}  // namespace baton::audit
