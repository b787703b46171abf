#include "audit/readers/harbor_trial.h"

#include "audit/readers/fields.h"
#include "audit/readers/labels.h"
#include "audit/readers/loose_json.h"
#include "base/files.h"

namespace baton::audit {
namespace {

// Null unless it is a regular file that holds JSON.
Json JsonBeside(const fs::path& path) {
  constexpr uint64_t kLargest = 64 << 20;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return nullptr;
  return ParseLooseJson(ReadUserText(path, kLargest).value_or("")).value_or(nullptr);
}

}  // namespace

bool IsHarborAgentFolder(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / "trajectory.json", ignored) &&
         fs::canonical(folder, ignored).filename() == "agent" &&
         (fs::exists(folder / "../result.json", ignored) || fs::exists(folder / "../verifier", ignored));
}

void AddTrialLabels(const fs::path& trajectory_file, Trajectory& trajectory) {
  if (!trajectory.id.empty() && !trajectory.task.empty() && trajectory.reward) return;
  std::error_code ignored;
  fs::path trial = fs::absolute(trajectory_file, ignored).lexically_normal().parent_path();
  if (trial.filename() == "agent") trial = trial.parent_path();
  // A trial of several steps has a folder for each, with a verifier of its own.
  const bool is_step = trial.parent_path().filename() == "steps";
  const Json result = JsonBeside((is_step ? trial.parent_path().parent_path() : trial) / "result.json");
  if (trajectory.id.empty() && !is_step && trajectory_file.filename() == "trajectory.json") {
    trajectory.id = NameOf(Field(result, "trial_name"));
  }
  if (trajectory.task.empty()) trajectory.task = NameOf(Field(result, "task_name"));
  if (trajectory.task.empty()) {
    const Json config = JsonBeside(trial / "config.json");
    trajectory.task = fs::path(NameOf(FirstField(Field(config, "task"), {"name", "path"}))).filename();
  }
  if (!trajectory.reward && !is_step) trajectory.reward = RewardOf(Field(Field(result, "verifier_result"), "rewards"));
  for (const char* name : {"verifier/reward.json", "verifier/reward.txt"}) {
    if (!trajectory.reward) trajectory.reward = RewardOf(JsonBeside(trial / name));
  }
}

}  // namespace baton::audit
