// `baton-guest vm`: PID 1 of a virtual machine, or a service of a system of the user's.
#pragma once

namespace baton::vm {

// Answers link/protocol.h until the guest ends. As PID 1, returning makes the kernel panic, which tells the node.
int RunInit();

}  // namespace baton::vm
