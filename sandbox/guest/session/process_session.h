// The session of one process: its listeners and its input.
#pragma once

#include "sandbox/guest/session/program.h"
#include "sandbox/guest/session/protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::guest::session {

// `starter` is the first listener, and further callers come through `guest`. Output goes at the pace of the slowest
// listener, and is dropped while there is none. Returns once the process has ended, its listeners know, and no daemon
// has its pipes, since closing them would kill that daemon at its next line of output.
void ServeProcess(const StartProcess& request, wire::Channel starter, wire::Channel guest,
                  const Surroundings& surroundings);

}  // namespace baton::guest::session
