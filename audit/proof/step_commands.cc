#include "audit/proof/step_commands.h"

#include <algorithm>
#include <array>

#include "absl/algorithm/container.h"
#include "audit/proof/case.h"

namespace baton::audit {

StepCommands::StepCommands(const Step& step) {
  constexpr std::array<std::string_view, 8> kWrappers = {"xargs", "env",  "timeout", "sudo",
                                                         "nice",  "time", "nohup",   "command"};
  for (const Action& action : step.actions) {
    if (action.kind == Action::Kind::kShell) std::ranges::move(ParseShell(action.text), std::back_inserter(commands_));
  }
  for (const ShellCommand& command : commands_) {
    for (size_t i = 0; i < command.words.size(); ++i) {
      const std::string_view previous = i == 0 ? "" : std::string_view(command.words[i - 1].text);
      if (i == 0 || previous == "-m" || previous.starts_with("-exec") ||
          absl::c_linear_search(kWrappers, BaseName(command.words[0].text))) {
        programs_.emplace_back(BaseName(command.words[i].text));
      }
    }
  }
}

bool StepCommands::Runs(std::initializer_list<std::string_view> programs) const {
  return absl::c_find_first_of(programs_, programs) != programs_.end();
}

bool StepCommands::Sweeps(std::string_view program) const {
  constexpr std::array<std::string_view, 23> kSweepers = {
      "grep", "rg", "ag",   "git",    "cp",      "tar",       "rsync", "zip",  "wc",   "file", "du", "diff",
      "find", "ls", "tree", "md5sum", "sha1sum", "sha256sum", "cat",   "head", "tail", "sed",  "mv"};
  const std::string_view name = BaseName(program);
  if (name == "grep" && Runs({"egrep", "fgrep"})) return true;
  return absl::c_linear_search(kSweepers, name) && Runs({name});
}

bool StepCommands::InstallsPackages() const {
  return Runs({"pip", "pip3", "uv", "apt", "apt-get", "dpkg", "conda", "npm", "npx", "yarn", "cargo", "go", "gem",
               "poetry", "mvn", "ensurepip"});
}

}  // namespace baton::audit
