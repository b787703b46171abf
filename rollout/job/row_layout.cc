#include "rollout/job/row_layout.h"

#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "rollout/tasks/reward_function.h"

namespace baton {

absl::StatusOr<RowLayout> LoadRowLayout(const proto::Job::DataSet& set, proto::Run& run) {
  RowLayout layout{.prompt_key = set.prompt_key(), .label_key = set.label_key()};
  if (!set.defaults().empty()) {
    ASSIGN_OR_RETURN(layout.defaults, ReadTaskDefaults(set.defaults()));
  }
  if (set.reward().empty()) {
    if (!set.reward_files().empty()) return BadInput("tasks.reward_files needs tasks.reward");
    return layout;
  }
  const std::vector<std::string> others(set.reward_files().begin(), set.reward_files().end());
  layout.reward_function = run.reward_functions_size();
  ASSIGN_OR_RETURN(*run.add_reward_functions(), ReadRewardFunction(set.reward(), set.reward_name(), others));
  return layout;
}

absl::Status RefuseRowKeys(const proto::Job::DataSet& set) {
  for (const auto& [key, is_set] : {std::pair{"defaults", !set.defaults().empty()},
                                    {"reward", !set.reward().empty()},
                                    {"reward_files", !set.reward_files().empty()},
                                    {"prompt_key", set.prompt_key() != "prompt"},
                                    {"label_key", !set.label_key().empty()}}) {
    if (is_set) return BadInput("the key ", key, " is only for a file of rows, not for Harbor's folders");
  }
  return absl::OkStatus();
}

}  // namespace baton
