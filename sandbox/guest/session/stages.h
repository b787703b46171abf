// A session's part in a stateless call.
//
// The waiting interpreter is plain `python3 SCRIPT`, where SCRIPT is a FIFO: it starts up, and then blocks reading its
// program. By the time the code comes through the FIFO, a file with the same code has taken its name. So nothing of
// ours runs in the interpreter, and nothing tells it from one that has just been started.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/files.h"
#include "sandbox/guest/session/program.h"
#include "sandbox/guest/wire.h"

namespace baton::guest::session {

class Stages {
 public:
  // `node` must outlive this.
  Stages(wire::Channel& node, const Surroundings& surroundings) : node_(node), surroundings_(surroundings) {}

  // Takes a WarmUp, ChangeFile, Piece or RunStage. False if the session is to end.
  bool Handle(const wire::Frame& frame);

 private:
  int Input();
  std::optional<Failure> Warm(const WarmUp& request);
  void Change(const ChangeFile& change);
  bool Run(const RunStage& request);
  bool Fail(Failure failure);
  void DismissInterpreter();

  wire::Channel& node_;
  const Surroundings surroundings_;
  FileChanger files_;
  int file_error_ = 0;
  UniqueFd input_;
  std::optional<Program> program_;
  UniqueFd code_pipe_;                     // Valid while the interpreter waits.
  std::vector<Printed> printed_at_start_;  // By that interpreter.
};

}  // namespace baton::guest::session
