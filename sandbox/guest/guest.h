// The guest: PID 1 of a sandbox, which runs commands and writes files for the node.
#pragma once

#include "base/unique_fd.h"
#include "sandbox/guest/wire.h"

namespace baton::guest {

// Answers the requests of protocol.h until the sandbox is to end. The caller is PID 1 and is already confined.
// `oom_score` is its /proc/self/oom_score_adj, open for writing, and `layer` the sandbox's writable layer.
void Serve(wire::Channel node, UniqueFd oom_score, UniqueFd layer);

}  // namespace baton::guest
