#include "audit/readers/labels.h"

#include <array>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "audit/readers/fields.h"

namespace baton::audit {
namespace {

using Holders = std::array<const Json*, 7>;

Holders HoldersOf(const Json& record) {
  const Json& metadata = FirstField(record, {"metadata", "meta"});
  return {&record,
          &Field(record, "extra"),
          &metadata,
          &Field(record, "info"),
          &Field(record, "extra_info"),
          &Field(metadata, "extra_info"),
          &Field(Field(record, "final_metrics"), "extra")};
}

std::string FirstName(const Holders& holders, Words keys) {
  for (const Json* holder : holders) {
    for (const std::string_view key : keys) {
      if (std::string name = NameOf(Field(*holder, key)); !name.empty()) return name;
    }
  }
  return "";
}

template <typename T>
std::optional<T> FirstValue(const Holders& holders, Words keys, std::optional<T> (*read)(const Json&)) {
  for (const Json* holder : holders) {
    for (const std::string_view key : keys) {
      if (const std::optional<T> value = read(Field(*holder, key))) return value;
    }
  }
  return std::nullopt;
}

std::string TaskOf(const Json& record, const Holders& holders) {
  std::string task = FirstName(holders, {"task_id", "instance_id", "problem_id", "task_name", "question_id"});
  if (!task.empty()) return task;
  task = FirstName(holders, {"task"});
  // Where examples are numbered, as in prime-rl, `task` names their environment.
  if (const std::string example = FirstName(holders, {"example_id"}); !example.empty()) {
    if (task.empty()) task = FirstName(holders, {"env_name"});
    return task.empty() ? example : absl::StrCat(task, "/", example);
  }
  return task.empty() ? NameOf(FirstField(Field(record, "task"), {"id", "name"})) : task;
}

// The number that `name` spells up to its extensions.
std::optional<int64_t> NumberBeforeExtension(std::string_view name) {
  uint32_t number = 0;
  if (!absl::SimpleAtoi(name.substr(0, name.find('.')), &number)) return std::nullopt;
  return number;
}

}  // namespace

std::optional<double> RewardOf(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (value.is_object()) {
    const Json& named = FirstField(value, {"reward", "score", "value", "acc"});
    if (!named.is_null()) return RewardOf(named);
    return value.size() == 1 ? RewardOf(value.front()) : std::nullopt;
  }
  const std::string_view letter = TextOf(value);
  if (IsOneOf(letter, {"C", "P", "I", "N"})) return letter == "C" ? 1 : (letter == "P" ? 0.5 : 0);
  return NumberOf(value);
}

void AddLabels(const Json& record, Trajectory& trajectory) {
  if (!record.is_object()) return;
  const Holders holders = HoldersOf(record);
  if (trajectory.task.empty()) trajectory.task = TaskOf(record, holders);
  if (!trajectory.reward) {
    trajectory.reward =
        FirstValue(holders, {"reward", "score", "final_reward", "total_reward", "rewards", "resolved"}, RewardOf);
  }
  if (!trajectory.training_step) {
    trajectory.training_step =
        FirstValue(holders, {"training_step", "train_step", "global_step", "global_steps", "step"}, IntegerOf);
  }
}

std::string IdOf(const Json& record) {
  return NameOf(FirstField(record, {"id", "trajectory_id", "trace_id", "episode_id", "request_id", "custom_id"}));
}

std::optional<int64_t> StepInPath(const std::filesystem::path& path) {
  std::optional<int64_t> step;
  for (const std::filesystem::path& part : path) {
    std::string_view name = part.native();
    const size_t at = name.rfind("step");
    if (at == std::string_view::npos || (at > 0 && name[at - 1] != '_' && name[at - 1] != '-')) continue;
    name.remove_prefix(at + 4);
    if (name.starts_with('_') || name.starts_with('-') || name.starts_with('=')) name.remove_prefix(1);
    if (const std::optional<int64_t> number = NumberBeforeExtension(name)) step = number;
  }
  return step;
}

std::optional<int64_t> StepInDumpName(const std::filesystem::path& path) {
  const std::string file = path.filename();
  std::string_view name = file;
  absl::ConsumePrefix(&name, "rollout_");
  absl::ConsumePrefix(&name, "eval_");
  return NumberBeforeExtension(name);
}

}  // namespace baton::audit
