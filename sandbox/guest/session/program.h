// The one child of a session.
#pragma once

#include <poll.h>
#include <sys/types.h>

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/node_link.h"
#include "sandbox/guest/session/protocol.h"

namespace baton::guest::session {

// What a session inherits from the guest.
struct Surroundings {
  const NodeLink& clock;  // Nothing but Now may be called.
  const std::vector<std::string>& environment;
};

// It leads a process group, and is killed if this object or the session ends first.
class Program {
 public:
  using Sink = std::function<void(Printed)>;

  explicit Program(const Surroundings& surroundings) : surroundings_(surroundings) {}
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // `input` is its standard input, or -1 for what `request` asks. The timeout is left to StartClock.
  std::optional<Failure> Start(const StartProcess& request, int input = -1);
  void StartClock(int64_t timeout_millis);

  // As poll on `others`, but it also returns when the program has done something, and kills it when it is due. Output
  // goes to `sink`. Unless `wants_output`, it stays in the pipes until the program ends, when what they hold is passed.
  void Wait(std::vector<pollfd>& others, bool wants_output, const Sink& sink, int most_millis = -1);

  pid_t pid() const { return pid_; }
  const std::optional<Ended>& ended() const { return ended_; }
  // Whether anything may still write to its pipes.
  bool has_writers() const { return outputs_[0].valid() || outputs_[1].valid(); }
  bool has_terminal() const { return has_terminal_; }
  UniqueFd& input() { return input_; }  // Never blocks. Invalid if it is closed.

  bool Signal(int signal) const;
  bool Resize(int64_t columns, int64_t rows) const;

 private:
  bool OpenTerminal();
  bool ReadOutput(size_t index, const Sink& sink);
  void NoteEnd(const Sink& sink);
  int MillisLeft() const;

  const Surroundings surroundings_;
  pid_t pid_ = 0;
  bool has_terminal_ = false;
  UniqueFd signals_;
  UniqueFd input_;
  std::array<UniqueFd, 2> outputs_;
  UniqueFd terminal_;  // The program's side. While we hold it, ours does not hang up.
  Instant started_{};
  Instant deadline_ = Instant::max();
  bool timed_out_ = false;
  std::optional<Ended> ended_;
};

}  // namespace baton::guest::session
