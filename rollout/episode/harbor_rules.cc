#include "rollout/episode/harbor_rules.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "base/text.h"
#include "rollout/episode/file_changes.h"

namespace baton {
namespace {

constexpr char kRewardText[] = "/logs/verifier/reward.txt";
constexpr char kRewardJson[] = "/logs/verifier/reward.json";

void AddTree(const std::string& root, const google::protobuf::RepeatedPtrField<proto::TaskFile>& files,
             proto::Command& command) {
  *command.add_files() = Deletion(root);
  *command.add_files() = NewFolder(root);
  for (const proto::TaskFile& file : files) {
    const std::string path = absl::StrCat(root, "/", file.path());
    proto::FileChange& change = *command.add_files();
    change = file.is_folder() ? NewFolder(path) : NewFile(path, file.data().empty() ? file.text() : file.data());
    if (file.mode() != 0) change.set_mode(file.mode());
  }
}

absl::Status BadReward(std::string_view file, std::string_view content, std::string_view cause) {
  return absl::AbortedError(
      absl::StrCat("the verifier wrote \"", ToValidUtf8(content.substr(0, 200)), "\" to ", file, ", which ", cause));
}

absl::StatusOr<double> RewardInJson(std::string_view text, const std::string& wanted) {
  const absl::StatusOr<Json> rewards = ParseJson(text);
  const auto is_number = [](const Json& value) { return value.is_number() || value.is_boolean(); };
  if (!rewards.ok() || !rewards->is_object() || !std::all_of(rewards->begin(), rewards->end(), is_number))
    return BadReward(kRewardJson, text, "is not an object of finite numbers");
  const std::string key = !wanted.empty() ? wanted : rewards->size() == 1 ? rewards->begin().key() : "reward";
  if (!rewards->contains(key))
    return BadReward(kRewardJson, text, absl::StrCat("has no \"", key, "\"; the data set's reward_key names another"));
  const Json& value = rewards->at(key);
  return value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
}

}  // namespace

void UseMachine(const proto::TaskMachine& machine, proto::SandboxSpec& spec) {
  proto::SandboxLimits& limits = *spec.mutable_limits();
  if (machine.memory_mb() > 0) limits.set_memory_bytes(machine.memory_mb() << 20);
  if (machine.disk_mb() > 0) limits.set_disk_bytes(machine.disk_mb() << 20);
  if (machine.cpus() > 0) limits.set_cpus(machine.cpus());
  *spec.mutable_environment() = machine.environment();
  spec.mutable_shell()->set_folder(machine.workdir());
  for (const char* folder : {"/logs/agent", "/logs/artifacts", "/logs/verifier"}) *spec.add_files() = NewFolder(folder);
}

void AddHarborVerifier(const proto::Task& task, proto::Command& command) {
  const proto::HarborTask& harbor = task.harbor();
  if (!harbor.tests_in_image()) AddTree("/tests", task.verify_files(), command);
  // Each replaces a link of the agent's. The folders stay, since the image may have them.
  for (const char* folder : {"/logs", "/logs/verifier"}) *command.add_files() = NewFolder(folder);
  for (const char* file : {kRewardText, kRewardJson}) {
    *command.add_files() = Deletion(file);
    command.add_read_files(file);
  }
  *command.mutable_environment() = harbor.verify_environment();
  if (!task.shared_verifier()) return;
  command.add_guarded_folders("/tests");
  command.add_guarded_folders("/logs/verifier");
}

absl::StatusOr<double> ReadHarborReward(const proto::HarborTask& harbor, const proto::ExecResult& result) {
  const auto& files = result.read_files();
  if (files.contains(kRewardJson)) return RewardInJson(files.at(kRewardJson), harbor.reward_key());
  if (!files.contains(kRewardText))
    return absl::AbortedError(absl::StrCat("the verifier wrote neither ", kRewardText, " nor reward.json"));
  double reward = 0;
  if (absl::SimpleAtod(files.at(kRewardText), &reward) && std::isfinite(reward)) return reward;
  return BadReward(kRewardText, absl::StripAsciiWhitespace(files.at(kRewardText)), "is not a finite number");
}

void AddSolutionFiles(const proto::HarborTask& harbor, proto::Command& command) {
  AddTree("/solution", harbor.solution_files(), command);
}

}  // namespace baton
