#include "tools/bench/resume/workspace.h"

#include <cmath>
#include <numbers>

#include "absl/strings/substitute.h"
#include "base/json.h"
#include "base/status.h"
#include "tools/bench/measure.h"
#include "tools/bench/resume/driven_run.h"

namespace baton {
namespace {

constexpr int kTasks = 64;
constexpr double kMedianCalls = 2;
constexpr int kMostCalls = 16;
constexpr double kCallSeconds = 0.3;
constexpr char kPrompt[] = "Work";
constexpr char kCommand[] = ". work";

constexpr char kCommonKeys[] = R"(
[[tasks]]
path = "tasks.jsonl"
[agent]
declare_tools = false
max_turns = 20
max_tokens = 400
max_context = 1024
temperature = 0.7
[sandbox]
max_commands = 1024
ttl = 120
[rollout]
max_in_flight = 1024
)";

constexpr char kTeachingKeys[] = R"(
[model]
init = "random"
[warm_start]
path = "demonstrations.jsonl"
steps = 80
batch_size = 8
learning_rate = 5e-3
warmup_steps = 5
schedule = "linear"
[train]
steps = 0
)";

// The learning rate is too low to change what the model does, so every run meets the same episodes.
constexpr char kTrainingKeys[] = R"(
[model]
path = "teaching/model"
[train]
steps = 1000000
prompts_per_step = 8
group_size = 4
learning_rate = 1e-7
micro_batch_tokens = 4096
max_staleness = 4
)";

// The tasks are the quantiles of a log-normal distribution with sigma 1.
int CallsOf(int task) {
  const auto share_below = [](double calls) {
    return std::erfc(std::log(kMedianCalls / calls) / std::numbers::sqrt2) / 2;
  };
  int calls = 1;
  while (calls < kMostCalls && share_below(calls + 0.5) < (task + 0.5) / kTasks) ++calls;
  return calls;
}

// The reward is a coin toss, so that nearly every group has a gradient to compute.
Json Task(int task) {
  const std::string tool = absl::Substitute("sleep $0; if ((++calls < $1)); then echo more; else echo done; fi",
                                            kCallSeconds, CallsOf(task));
  return {{"id", absl::StrCat("task-", task)},
          {"prompt", kPrompt},
          {"files", {{"work", tool}}},
          {"verify", "((RANDOM % 2))"}};
}

Json Demonstration(int task) {
  const Json call = {{"type", "function"}, {"function", {{"name", "bash"}, {"arguments", {{"command", kCommand}}}}}};
  Json messages = Json::array({{{"role", "user"}, {"content", kPrompt}}});
  for (int left = CallsOf(task); left > 0; --left) {
    messages.push_back({{"role", "assistant"}, {"tool_calls", Json::array({call})}});
    messages.push_back({{"role", "tool"}, {"content", left > 1 ? "more" : "done"}});
  }
  messages.push_back({{"role", "assistant"}, {"content", "Done"}});
  return {{"messages", messages}};
}

absl::Status WriteLines(const fs::path& path, Json (*line_for_task)(int)) {
  std::string text;
  for (int task = 0; task < kTasks; ++task) absl::StrAppend(&text, DumpJson(line_for_task(task)), "\n");
  return WriteFileAtomically(path, text);
}

}  // namespace

absl::StatusOr<fs::path> Workspace::SlowToolJob() {
  fs::path job = Path("slow-tool.toml");
  if (model_taught_) return job;
  ASSIGN_OR_RETURN(const fs::path checkout, CheckoutFolder());
  RETURN_IF_ERROR(WriteLines(Path("tasks.jsonl"), Task));
  RETURN_IF_ERROR(WriteLines(Path("demonstrations.jsonl"), Demonstration));
  RETURN_IF_ERROR(WriteFileAtomically(Path("teaching.toml"), absl::StrCat(kCommonKeys, kTeachingKeys)));
  RETURN_IF_ERROR(WriteFileAtomically(job, absl::StrCat(kCommonKeys, kTrainingKeys)));
  DrivenRun teaching(Path("teaching"));
  RETURN_IF_ERROR(
      teaching.Start(Path("teaching.toml"), {"model.path=" + (checkout / "examples/quickstart/model").string()}));
  RETURN_IF_ERROR(teaching.AwaitExit(0));
  model_taught_ = true;
  return job;
}

}  // namespace baton
