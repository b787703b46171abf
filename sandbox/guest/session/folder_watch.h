#pragma once

#include <string>

#include "sandbox/guest/wire.h"

namespace baton::guest::session {

// Sends Done, then what happens in `folder`, until the node hangs up. False, with errno set, on failure: ENOENT once
// the folder has been removed or moved, and EOVERFLOW if the kernel has dropped events.
bool WatchFolder(const std::string& folder, bool recursive, wire::Channel& node);

}  // namespace baton::guest::session
