// The spawner: a small single-threaded process that clones containers for the node. A clone becomes its sandbox's guest
// without an exec, so an image needs to hold nothing of ours.
#pragma once

namespace baton::container {

// Answers the requests of spawn_protocol.h until the node hangs up, and returns the exit code.
int RunSpawner();

}  // namespace baton::container
