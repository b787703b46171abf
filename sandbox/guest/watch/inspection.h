// Reading evidence out of a system call that is about to run.
#pragma once

#include <span>

#include "sandbox/guest/watch/call_trap.h"
#include "sandbox/guest/watch/caller.h"
#include "sandbox/guest/watch/evidence_log.h"
#include "sandbox/guest/watch/watched_paths.h"

namespace baton::guest {

// The calls that Inspect understands.
std::span<const TrapRule> InspectedCalls();

// Returns 0, or the error with which the call must fail because it would otherwise run unseen.
int Inspect(const HeldCall& call, Caller& caller, WatchedPaths& watched, EvidenceLog& log);

}  // namespace baton::guest
