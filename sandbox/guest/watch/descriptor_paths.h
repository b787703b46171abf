// A substitute for /dev/fd, /dev/stdin, /dev/stdout, /dev/stderr, /proc/self/fd and /proc/self/exe in a sandbox that
// has no /proc: the guest answers the calls that spell such a path, from the host's /proc.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "sandbox/guest/watch/call_trap.h"
#include "sandbox/guest/watch/caller.h"

namespace baton::guest {

// For the main thread of a guest that will have no Witness, which would do this itself. Call it once SIGCHLD is blocked
// and before there is a child. It does nothing in a container.
void ServeDescriptorPaths();

std::optional<int> DescriptorNamedBy(std::string_view path);

// The calls that AnswerDescriptorPath understands.
std::span<const TrapRule> DescriptorPathCalls();

// Carries out the call and releases it, if it names such a path.
bool AnswerDescriptorPath(const CallTrap& trap, const HeldCall& call, Caller& caller);

}  // namespace baton::guest
