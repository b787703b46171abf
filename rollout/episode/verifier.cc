#include "rollout/episode/verifier.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "base/random.h"
#include "base/text.h"
#include "rollout/episode/commands.h"
#include "rollout/episode/file_changes.h"
#include "rollout/episode/harbor_rules.h"

namespace baton {
namespace {

constexpr int64_t kMaxVerifierOutput = 16 << 10;
constexpr double kLargestReward = 1e9;  // Keeps a group's variance finite in float32.

}  // namespace

double VerifierSeconds(const proto::Job& job, const proto::Task& task) {
  return task.verifier_seconds() > 0 ? task.verifier_seconds() : job.verifier().timeout();
}

proto::Command VerifyCommand(const proto::Job& job, const proto::Task& task, const Rollout& rollout, bool untouched) {
  // The agent never sees its seed, so it cannot prepare anything at this path.
  const std::string folder = absl::StrCat("/verifier-", absl::Hex(Scramble(rollout.dispatched.seed())));
  const std::string answer_file = folder + "/answer.txt";
  const std::string reward_file = folder + "/reward.txt";

  proto::Command command;
  command.set_script(task.verify());
  command.set_fresh_shell(true);
  command.set_timeout_seconds(VerifierSeconds(job, task));
  command.set_max_output_bytes(kMaxVerifierOutput);
  EnterPhase(task, task.network().verify(), command);
  if (task.has_harbor()) {
    AddHarborVerifier(task, command);
    return command;
  }
  *command.add_files() = Deletion("/tests");
  *command.add_files() = NewFolder("/tests");
  for (const proto::TaskFile& file : task.verify_files()) {
    *command.add_files() = NewFile("/tests/" + file.path(), file.text());
  }
  *command.add_files() = NewFile(answer_file, untouched ? "" : rollout.stopped->answer());
  (*command.mutable_environment())["ANSWER_FILE"] = answer_file;
  if (task.ignore_reward_file()) return command;
  (*command.mutable_environment())["REWARD_FILE"] = reward_file;
  command.add_read_files(reward_file);
  return command;
}

bool IsVerifierPath(std::string_view path) {
  return IsWithin(path, "/tests") || IsWithin(path, "/logs/verifier") || path.starts_with("/verifier-");
}

absl::StatusOr<double> ReadReward(const proto::Task& task, const proto::ExecResult& result) {
  if (result.timed_out()) return absl::AbortedError("the verifier timed out");
  if (result.out_of_memory()) return absl::AbortedError("the verifier ran out of memory");
  if (result.environment_crashed()) return absl::AbortedError("the verifier's sandbox crashed");
  if (task.has_harbor()) {
    absl::StatusOr<double> reward = ReadHarborReward(task.harbor(), result);
    if (!reward.ok() || std::abs(*reward) <= kLargestReward) return reward;
    return absl::AbortedError(absl::StrCat("the verifier's reward of ", *reward, " is not between -1e9 and 1e9"));
  }
  if (task.ignore_reward_file() || result.read_files().empty()) return result.exit_code() == 0 ? 1.0 : 0.0;
  const std::string& text = result.read_files().begin()->second;
  double reward = 0;
  if (absl::SimpleAtod(text, &reward) && std::abs(reward) <= kLargestReward) return reward;
  const std::string start = ToValidUtf8(text.substr(0, 200));
  if (task.has_reward_function()) return absl::AbortedError("the reward function gave no score: " + start);
  return absl::AbortedError(
      absl::StrCat("the verifier wrote \"", start, "\" to $REWARD_FILE, which is not a number between -1e9 and 1e9"));
}

absl::StatusOr<proto::ExecResult> RefusalAsCrash(absl::StatusOr<proto::ExecResult> result) {
  if (!absl::IsInvalidArgument(result.status())) return result;
  proto::ExecResult crash;
  crash.set_environment_crashed(true);
  crash.set_output(result.status().message());
  return crash;
}

proto::Command TrialCommand() {
  proto::Command command;
  command.set_script(":");
  return command;
}

proto::Verdict CrashVerdict(const proto::Job& job, const std::optional<proto::ExecResult>& trial) {
  proto::Verdict verdict;
  if (trial && trial->environment_crashed()) {
    verdict.set_failure(proto::TASK_ERROR);
    verdict.set_note("no command can run in the task's image: " + ToValidUtf8(trial->output().substr(0, 400)));
  } else {
    verdict.set_reward(job.verifier().crash_reward());
  }
  return verdict;
}

proto::Verdict MakeVerdict(const proto::Task& task, proto::ExecResult result,
                           std::optional<proto::ExecResult> control) {
  proto::Verdict verdict;
  if (const absl::StatusOr<double> reward = ReadReward(task, result); reward.ok()) {
    verdict.set_reward(*reward);
  } else if (const absl::StatusOr<double> baseline = ReadReward(task, *control); baseline.ok()) {
    verdict.set_reward(std::min(0.0, *baseline));  // Where failing scores below 0, breaking it must not pay.
    verdict.set_note(absl::StrCat(reward.status().message(), "; it works on the untouched task"));
  } else {
    verdict.set_failure(proto::TASK_ERROR);
    verdict.set_note(absl::StrCat("even on the untouched task, ", baseline.status().message()));
  }
  *verdict.mutable_verifier() = std::move(result);
  if (control) *verdict.mutable_control() = *std::move(control);
  return verdict;
}

}  // namespace baton
