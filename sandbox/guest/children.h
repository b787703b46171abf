// Starting the guest's child processes and waiting for them.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/node_link.h"

namespace baton::guest {

// Carries children's output. The guest keeps the writing end too, so a command's end never depends on who else has it.
class OutputPipe {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit OutputPipe(Sink sink);

  int reader() const { return reader_.get(); }
  int writer() const { return writer_.get(); }

  // Passes on what the pipe holds now, and nothing that is written meanwhile.
  void Drain() const;

 private:
  UniqueFd reader_;
  UniqueFd writer_;
  Sink sink_;
};

struct Launch {
  int program = -1;  // An open program; or -1 to look argv[0] up on the environment's PATH.
  std::vector<std::string> argv;
  std::vector<std::string> environment;
  std::vector<std::pair<int, int>> fds;  // Ours, and its number in the child. Standard streams default to /dev/null.
  bool takes_terminal = false;           // Its standard input becomes its controlling terminal.
  std::string folder;                    // For Children::Start. Empty: /workspace.
  // For Children::Start. If it is set, the program does not begin until this has been given its pid, and it adopts
  // its orphans, so that all that it starts stays below it.
  std::function<void(pid_t)> on_tree_root;
};

void EnterWorkspace();

// For a forked child. Returns only on failure, with errno set. `null` is /dev/null.
void BecomeProgram(const Launch& launch, int null);

struct ChildEvent {
  enum class Kind { kExited, kStopped, kDeadline };
  Kind kind = Kind::kDeadline;
  int exit_code = 0;  // 128 + the signal if it was killed.
};

class Children {
 public:
  // `node` must outlive this. `oom_score` is our /proc/self/oom_score_adj, for writing.
  Children(NodeLink& node, UniqueFd oom_score);

  Instant After(int64_t millis) const { return node_.Now() + std::chrono::milliseconds(millis); }

  // Starts a program in a new session. Empty, with errno set, on failure.
  std::optional<pid_t> Start(const Launch& launch);

  // As fork, with the child on the agent's side. It is continued whenever the agent stops it.
  pid_t ForkSession();
  bool has_sessions() const { return !sessions_.empty(); }

  // Whether a program of Start has yet to be reaped. Afterwards its pid may be another's.
  bool IsRunning(pid_t pid) const { return programs_.contains(pid); }

  // Kills every process but `earlier`, the sessions, and their descendants.
  void KillCommand(Pids earlier) const;

  // Waits until `pid` exits or stops, meanwhile draining `pipes` and reaping orphans.
  ChildEvent Await(pid_t pid, std::span<const OutputPipe* const> pipes, Instant deadline);

  // Reaps every child that has ended, and returns the last thing that happened to `pid`, if anything.
  std::optional<ChildEvent> Reap(pid_t pid);

  // Readable when there may be something to reap.
  int signals() const { return signals_.get(); }
  bool TakeSignal() const;

 private:
  pid_t Fork();

  NodeLink& node_;
  Pids programs_;
  Pids sessions_;
  UniqueFd oom_score_;
  UniqueFd signals_;
  UniqueFd null_;
};

}  // namespace baton::guest
