// Turning a process that has just been cloned into new namespaces into a sandbox's guest.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/container/spawn_protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::container {

// Gives the spawner a root of its own that holds only what containers are made from: /proc, a read-only /dev,
// /scratch and /kvm. Each container starts with a copy of these few mounts, and never has the host's.
void EnterSpawnerRoot(wire::Channel& node);

// Joins the cgroups, builds the sandbox's root, gives up its privileges, answers `request` and serves as the guest.
// The process's ids must be mapped already. `fds` are the request's layers and cgroup v1 files.
[[noreturn]] void BecomeGuest(wire::Channel node, const Spawn& request, std::vector<UniqueFd> fds,
                              const std::string& final_filter);

}  // namespace baton::container
