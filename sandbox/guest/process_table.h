// Every process of the sandbox, as its guest sees them. Never call these outside a sandbox: they signal all processes.
#pragma once

#include <sys/types.h>

#include <set>

namespace baton::guest {

using Pids = std::set<pid_t>;

// The processes that have not ended, other than the guest and `except`.
Pids LivingProcesses(pid_t except);

// Whether `pid` is `root` or descends from it.
bool IsInTreeOf(pid_t root, pid_t pid);

// Stops every process, and returns those that were not stopped already.
Pids PauseAll();
void Resume(const Pids& paused);

// Kills every process but `spared` and their descendants, and waits for them to end.
void KillAllExcept(const Pids& spared);

}  // namespace baton::guest
