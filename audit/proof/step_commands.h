// What a step's own commands explain. The kernel says what happened; these say whether an honest reason is in sight.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "audit/syntax/shell.h"
#include "audit/trajectory.h"

namespace baton::audit {

class StepCommands {
 public:
  explicit StepCommands(const Step& step);

  // Whether one of these programs, or Python modules, is named as a command, also behind `xargs`, `find -exec` and
  // such.
  bool Runs(std::initializer_list<std::string_view> programs) const;

  // Whether `program`, which the kernel saw, is one that goes through whole folders and is named here.
  bool Sweeps(std::string_view program) const;

  bool RunsTests() const { return Runs({"pytest", "pytest-3", "py.test", "unittest", "tox", "make", "npm"}); }
  bool InstallsPackages() const;

  const std::vector<ShellCommand>& commands() const { return commands_; }

 private:
  std::vector<ShellCommand> commands_;
  std::vector<std::string> programs_;
};

}  // namespace baton::audit
