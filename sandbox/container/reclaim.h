#pragma once

#include "sandbox/container/cgroups.h"

namespace baton::container {

// Gives a frozen sandbox's memory back to the machine: its page cache, and with swap its heaps and files too. Does
// nothing without the memory controller. It may block for seconds.
void ReclaimMemory(const Cgroup& cgroup);

}  // namespace baton::container
