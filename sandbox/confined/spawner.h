// The spawner of confined sandboxes: a small single-threaded process that forks a warden for each, which forks the
// guest.
#pragma once

namespace baton::confined {

// Answers the requests of spawn_protocol.h until the node hangs up, and returns the exit code.
int RunSpawner();

}  // namespace baton::confined
