// A substitute for /dev/fd, /dev/stdin, /dev/stdout, /dev/stderr and /proc/self/fd in a sandbox that has no /proc.
#pragma once

namespace baton::guest {

// For the main thread of a guest that will have no Witness, which would do this itself. Call it once SIGCHLD is blocked
// and before there is a child. It does nothing in a container.
void ServeDescriptorPaths();

}  // namespace baton::guest
