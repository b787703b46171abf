// A session's file operations.
#pragma once

#include "sandbox/guest/session/protocol.h"
#include "sandbox/guest/wire.h"

namespace baton::guest::session {

// Answers `request`. False if the session cannot take another.
bool Perform(const UseFile& request, wire::Channel& node);

}  // namespace baton::guest::session
