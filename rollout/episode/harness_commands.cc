#include "rollout/episode/harness_commands.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/shell_word.h"
#include "rollout/episode/file_changes.h"
#include "rollout/harness/request.h"

namespace baton {
namespace {

// Changes below /dev/shm are not recorded, so this is not taken for the agent's work.
constexpr char kPromptFile[] = "/dev/shm/baton-prompt";

// On one line, so that bash numbers the user's lines as they were written. The prompt is not exported, since it may be
// too long for an environment.
constexpr char kHarnessPreamble[] =
    "export OPENAI_BASE_URL=$BATON_ENDPOINT/v1 OPENAI_API_BASE=$BATON_ENDPOINT/v1 OPENAI_API_KEY=baton "
    "ANTHROPIC_BASE_URL=$BATON_ENDPOINT ANTHROPIC_API_KEY=baton "
    "no_proxy=127.0.0.1${no_proxy:+,$no_proxy} NO_PROXY=127.0.0.1${NO_PROXY:+,$NO_PROXY}; "
    "BATON_PROMPT=$(<\"$BATON_PROMPT_FILE\"); ";

const proto::HttpResponse& ResponseTo(const Rollout& rollout, size_t step) {
  const auto turn = std::ranges::lower_bound(rollout.turns, static_cast<int>(step), {}, &Turn::harness_step);
  const bool was_sampled = turn != rollout.turns.end() && turn->harness_step == static_cast<int>(step);
  return was_sampled ? turn->reply.harness().response() : rollout.harness_steps[step].response();
}

}  // namespace

proto::Command HarnessCommand(const proto::Job& job, const proto::Task& task, const Rollout& rollout, size_t step) {
  constexpr double kShortestTimeout = 0.01;  // 0 would stand for the default.
  double seconds_left = AgentSeconds(job, task);
  for (size_t i = 0; i < step; ++i) seconds_left -= rollout.harness_steps[i].result().seconds();
  proto::Command command;
  command.set_fresh_shell(true);
  command.set_timeout_seconds(std::max(seconds_left, kShortestTimeout));
  command.set_max_output_bytes(job.agent().max_output_bytes());
  command.set_record_changes(true);
  EnterPhase(task, task.network().agent(), command);
  if (step > 0) {
    *command.mutable_harness()->mutable_response() = ResponseTo(rollout, step - 1);
    return command;
  }
  command.mutable_harness()->set_start(true);
  const std::string& folder = task.harbor().agent().workdir();
  command.set_script(absl::StrCat(kHarnessPreamble, folder.empty() ? "" : "cd " + ShellWord(folder) + " || exit; ",
                                  job.agent().command()));
  *command.add_files() = NewFile(kPromptFile, task.prompt());
  (*command.mutable_environment())["BATON_PROMPT_FILE"] = kPromptFile;
  (*command.mutable_environment())["BATON_MODEL"] = kHarnessModelName;
  return command;
}

std::vector<RecordedCommand> RecordedHarnessCommands(const proto::Job& job, const proto::Task& task,
                                                     const Rollout& rollout) {
  const std::vector<proto::HarnessStep>& steps = rollout.harness_steps;
  std::vector<RecordedCommand> commands;
  int entries = 0;
  auto turn = rollout.turns.begin();
  for (size_t i = 0; i < steps.size(); ++i) {
    for (; turn != rollout.turns.end() && turn->harness_step < static_cast<int>(i); ++turn) {
      entries += turn->reply.calls_size();
    }
    const bool is_retry = i > 0 && steps[i].result().harness().response_lost() &&
                          steps[i].request_digest() == steps[i - 1].request_digest();
    if (is_retry) continue;
    commands.push_back({.turn = std::max(entries - 1, 0),
                        .command = HarnessCommand(job, task, rollout, i),
                        .result = &steps[i].result(),
                        .step = &steps[i]});
  }
  return commands;
}

std::optional<std::string> RequestDifference(const proto::HarnessStep& recorded, const proto::ExecResult& replayed) {
  const bool asked = !recorded.request_digest().empty();
  if (asked != replayed.harness().has_request()) return asked ? "the harness ended" : "the harness did not end";
  if (!asked || ParseHarnessRequest(replayed.harness().request()).digest == recorded.request_digest()) {
    return std::nullopt;
  }
  return "the harness's next request was different";
}

}  // namespace baton
