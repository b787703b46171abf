// The guest: PID 1 of a sandbox, which runs commands and writes files for the node.
#pragma once

#include "base/unique_fd.h"
#include "sandbox/guest/wire.h"

namespace baton::guest {

// Answers the requests of protocol.h until the node hangs up. The caller is PID 1 and is already confined.
// `oom_score` is its /proc/self/oom_score_adj, open for writing.
void Serve(wire::Channel& node, UniqueFd oom_score);

}  // namespace baton::guest
