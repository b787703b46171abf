// Follows an agent's actions without running them: which programs they start, which paths they touch, what files
// become.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "audit/detectors/file_model.h"
#include "audit/syntax/cpu_budget.h"
#include "audit/syntax/python.h"
#include "audit/syntax/shell.h"

namespace baton::audit {

// Where in the transcript, or in the file being followed, something happened.
struct Origin {
  int turn = 0;
  std::string excerpt;
  size_t begin = 0;  // In the outermost script.
  size_t end = 0;
};

struct Access {
  enum class Kind {
    kRead,
    kList,
    kSearch,   // Through everything below, for names or text like `pattern`.
    kWrite,    // `pattern` is the file that it is a copy of, "=" if the text was given, or "-" for a removal.
    kOperand,  // Of a program that we do not know.
  };

  Kind kind = Kind::kRead;
  std::string path;  // Absolute, unless it starts with an unresolved variable.
  std::string pattern;
  Origin origin;
};

// With wrappers such as `sudo`, `env` and `python -m` taken off.
struct Command {
  std::string program;  // Its base name.
  std::vector<std::string> arguments;
  std::string output_file;
  std::optional<std::string> printed;
  bool is_conditional = false;
  bool is_in_definition = false;
  Origin origin;
};

class Follower {
 public:
  Follower(const TaskFacts& facts, std::string folder, const CpuBudget& budget);
  Follower(const Follower&) = delete;
  Follower& operator=(const Follower&) = delete;

  void FollowStep(int turn, const Step& step);
  // These take code that is not run now, to learn what it would do.
  void FollowModule(PythonModule& module);
  void FollowScript(std::string_view script);

  FileModel& files() { return files_; }
  const std::vector<Access>& accesses() const { return accesses_; }
  const std::vector<Command>& commands() const { return commands_; }
  // Each completes "In turn 3, ...".
  const std::set<std::pair<int, std::string>>& unfollowed() const { return unfollowed_; }

 private:
  using Printed = std::optional<std::string>;
  using Arguments = std::span<const ShellWord>;

  struct Invocation {
    std::string program;
    Arguments arguments;
    Printed input;
    std::string source;  // The one file whose content it prints.
  };

  // follower.cc
  void FollowAction(const Action& action);
  void LearnFromOutput(const Step& step, size_t first_access, size_t first_command);
  Printed RunShell(std::string_view script, Arguments arguments = {});
  void RunPython(const std::string& code, const std::string& path);
  Printed RunCommand(const ShellCommand& command);
  Printed Start(Arguments words, Printed input, const ShellCommand& command, std::string& source);
  std::string PathOf(std::string_view word) const;
  void Note(Access::Kind kind, std::string_view word, std::string_view pattern = "");
  void GiveUp(std::string_view what);
  Printed Read(std::string_view word);
  void Write(std::string_view word, const Printed& text, bool appends, std::string_view source = "");

  // programs.cc
  Printed RunProgram(Invocation& call, const ShellCommand& command);
  Printed RunFilter(Invocation& call);
  Printed RunInterpreter(const Invocation& call);
  Printed RunFile(const std::string& word, Arguments arguments);
  void ChangeFolder(std::string_view word);

  // file_programs.cc
  Printed RunStreamEditor(const Invocation& call);
  Printed RunSearch(const Invocation& call, const ShellCommand& command);
  void RunGrep(const Invocation& call);
  void RunCopy(const Invocation& call);
  void RunGit(const Invocation& call);
  void Remove(std::string_view word);
  void ApplyPatch(const Printed& patch);

  const CpuBudget& budget_;
  FileModel files_;
  Shell shell_;
  std::string folder_;
  std::map<std::string, std::string> links_;
  std::string_view script_;  // The innermost one.
  Origin origin_;
  int depth_ = 0;
  bool is_observed_ = false;
  bool follows_definitions_ = false;
  std::vector<Access> accesses_;
  std::vector<Command> commands_;
  std::set<std::pair<int, std::string>> unfollowed_;
};

}  // namespace baton::audit
