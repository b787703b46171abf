// Waiting for a node that is short of memory, for callers that may block.
#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace baton {

// Repeats `attempt` while it fails with ResourceExhausted, for up to half an hour. The first wait of a process is
// announced on standard error. Thread-safe.
absl::Status WaitForRoom(absl::FunctionRef<absl::Status()> attempt);

}  // namespace baton
