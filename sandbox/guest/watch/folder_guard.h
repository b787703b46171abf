// Keeping the processes that earlier commands left behind out of the folders that a verifier trusts.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "sandbox/guest/watch/call_trap.h"
#include "sandbox/guest/watch/caller.h"

namespace baton::guest {

struct FolderGuard {
  // Whether the call would create, write or rename something in one of the folders, or replace a folder above, for a
  // process that does not descend from the owner. For the thread that serves the trap.
  bool Forbids(const HeldCall& call, Caller& caller) const;

  std::vector<std::string> folders;
  pid_t owner = 0;  // It must adopt its orphans. 0: nobody yet.
};

}  // namespace baton::guest
