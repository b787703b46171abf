// The guest's part in the node's relay.
#pragma once

#include "sandbox/guest/wire.h"

namespace baton::guest {

// Readies a sandbox that is to have a link. Called in its new root, with loopback up, while the process still has
// every capability of its namespaces. False, with errno set, on failure.
bool PrepareNetwork();

// Whether that has been done.
bool HasRelay();

// Answers the first frame of a connection to the listening socket, if it is the relay's. It never waits for the agent.
// It needs CAP_NET_ADMIN and CAP_NET_BIND_SERVICE.
bool AnswerRelay(const wire::Frame& request, wire::Channel& node);

}  // namespace baton::guest
