// A harness: a program that lives across commands, each of which runs it up to its next model request.
#pragma once

#include <sys/types.h>

#include <optional>

#include "sandbox/guest/bounded_output.h"
#include "sandbox/guest/children.h"
#include "sandbox/guest/harness/endpoint.h"
#include "sandbox/guest/process_table.h"
#include "sandbox/guest/protocol.h"

namespace baton::guest {

class Harness {
 public:
  // `bash` is the open program. It, `node` and `children` must outlive the harness.
  Harness(NodeLink& node, Children& children, int bash);

  // Starts the harness or resumes it. Fills the exit code, the output, `timed_out` and the harness's fields. At the
  // timeout it kills the harness and what that started.
  Outcome Run(const RunScript& request);

  // In place of Children::Reap between commands, since the harness may end then.
  void Reap();

 private:
  void Start(const RunScript& request);
  void AwaitRequestOrEnd(Instant deadline, Outcome& outcome);

  NodeLink& node_;
  Children& children_;
  const int bash_;
  BoundedOutput output_{0};
  OutputPipe pipe_;
  Endpoint endpoint_;
  Pids earlier_;
  pid_t pid_ = 0;
  int exit_code_;  // Once it has ended.
};

}  // namespace baton::guest
