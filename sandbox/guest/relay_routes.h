// How a sandbox with only loopback lets the relay see, and answer, connections to any address and port.
//
// The default routes lead to loopback but are not of the type "local". So the kernel delivers a SYN to raw sockets,
// and neither resets it nor lets a server of the agent's answer it. The client waits, and nothing has to listen.
#pragma once

#include <cstdint>
#include <span>

#include "base/unique_fd.h"

namespace baton::guest {

// `family` is AF_INET or AF_INET6. Each sets errno on failure.

// Gives loopback the sandbox's own address and the default route, and returns a raw socket for the SYNs.
UniqueFd RouteToRelay(int family);

// Has that socket receive only SYNs, among them those that leave the sandbox and those for `loopback_ports`.
bool FilterSyns(int raw_socket, int family, std::span<const uint16_t> loopback_ports);

// Lets a socket send from an address that is not the sandbox's.
bool MakeTransparent(int socket, int family);

}  // namespace baton::guest
