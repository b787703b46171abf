// A few words that a node and a guest share through a file, and that stay in force while no node lives.
#pragma once

#include <cstdint>

namespace baton::guest {

// Times are nanoseconds of CLOCK_MONOTONIC. Each word stands alone, so a writer may be killed between any two.
struct LeaseWords {
  // The sandbox's own time, which limits and measures its commands. While it runs, this is how far it lags. While it is
  // stopped, this is minus its reading, and the agent's processes are to be frozen. Written by the node.
  int64_t clock = 0;
  // When a guest with no node exits. Written by the node: 0 until the sandbox is complete, and once it is condemned.
  int64_t expiry = 0;
  // How many kills for want of memory the guest has seen and outlived. Any further one may have been its own.
  int64_t survived_kills = 0;
};

inline bool IsStopped(int64_t clock) { return clock < 0; }

}  // namespace baton::guest
