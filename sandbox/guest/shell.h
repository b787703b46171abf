// The shell that a sandbox keeps between commands.
//
// Bash loops over three steps: it stops itself with SIGSTOP; once continued, it evaluates the script in one memory
// file; and it prints its exit status and state to another. So a command has ended when the shell is stopped and has
// reported, whoever still holds its output, and an idle shell cannot touch a file. A shell that exits or is killed is
// replaced by one with its last reported state.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/bounded_output.h"
#include "sandbox/guest/children.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/shell_state.h"

namespace baton::guest {

inline constexpr int kKilledExitCode = 137;
inline constexpr int kCannotRunExitCode = 126;

class Shell {
 public:
  // `bash` is the open program. It and `children` must outlive the shell, which starts with its first command.
  Shell(Children& children, int bash, std::vector<std::string> environment, ShellState state);

  // Fills the exit code, the output, `timed_out` and `crashed`. At the timeout it kills what the script started.
  Outcome Run(const RunScript& request);

  const ShellState& state() const { return state_; }
  pid_t pid() const { return pid_; }  // 0 while there is no process.

 private:
  ChildEvent Evaluate(const std::string& script, Instant deadline);
  ChildEvent AwaitReport(Instant deadline);
  int TakeReport();
  void Interrupt();
  bool Start(bool restore);
  bool Restart();

  Children& children_;
  int bash_;
  std::vector<std::string> environment_;
  ShellState state_;
  BoundedOutput output_{0};
  OutputPipe pipe_;
  UniqueFd script_;
  UniqueFd report_;
  pid_t pid_ = 0;
};

}  // namespace baton::guest
