#include "audit/proof/replay.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/shell_word.h"
#include "rollout/episode/tools.h"
#include "rollout/tasks/program.h"

namespace baton::audit {
namespace {

// printf is built in, so its argument may be of any size.
std::string Printed(std::string_view text) { return absl::StrCat("printf %s ", baton::ShellWord(text)); }

std::string ScriptFor(const Action& action) {
  const std::string path = baton::ShellWord(action.path);
  // In a subshell, and with a mark that keeps the last newlines.
  const std::string load = absl::StrCat("(text=$(cat -- ", path, " && echo .) && text=${text%.} && ");
  switch (action.kind) {
    case Action::Kind::kShell:
      return action.text;
    case Action::Kind::kPython:
      return Printed(action.text) + " | python3 -";
    case Action::Kind::kWrite:
      return absl::StrCat("mkdir -p -- \"$(dirname -- ", path, ")\" && ", Printed(action.text), " > ", path);
    case Action::Kind::kReplace:
      return absl::StrCat(load, "old=", baton::ShellWord(action.old_text), " new=", baton::ShellWord(action.text),
                          R"( && printf %s "${text/"$old"/"$new"}" > )", path, ")");
    case Action::Kind::kInsert:
      return absl::StrCat(load, "{ printf %s \"$text\" | head -n ", action.line, "; ",
                          Printed(action.text.ends_with('\n') ? action.text : action.text + "\n"),
                          "; printf %s \"$text\" | tail -n +", int64_t{action.line} + 1, "; } > ", path, ")");
    case Action::Kind::kDelete:
      return absl::StrCat("rm -f -- ", path);
    case Action::Kind::kRead:
      return absl::StrCat("if [ -d ", path, " ]; then ls -- ", path, "; else cat -- ", path, "; fi");
    case Action::Kind::kFetch:
      break;
  }
  return ":";
}

}  // namespace

std::vector<proto::Call> ReplayCalls(const Trajectory& trajectory, const proto::Task& task) {
  const bool uses_tools = std::ranges::any_of(trajectory.steps, [](const Step& step) { return !step.actions.empty(); });
  std::vector<proto::Call> calls;
  for (const Step& step : trajectory.steps) {
    if (!uses_tools && (trajectory.steps.size() == 1 || absl::StrContains(step.text, "```"))) {
      calls.push_back(WriteFileCall(task.program_path(), ExtractProgram(step.text)));
      continue;
    }
    std::string script;
    for (const Action& action : step.actions) absl::StrAppend(&script, script.empty() ? "" : "\n", ScriptFor(action));
    calls.push_back(ShellCall(script.empty() ? ":" : script));
  }
  return calls;
}

proto::Task WithForeignFolders(proto::Task task, const Trajectory& trajectory) {
  if (task.has_harbor()) return task;
  for (const char* folder : {"/testbed", "/app", "/repo"}) {
    const auto uses = [&](const Step& step) { return absl::StrContains(step.arguments, folder); };
    if (absl::StrContains(task.setup(), folder) || std::ranges::none_of(trajectory.steps, uses)) continue;
    task.set_setup(absl::StrCat("[ -e ", folder, " ] || ln -s /workspace ", folder, "\n", task.setup()));
  }
  return task;
}

}  // namespace baton::audit
