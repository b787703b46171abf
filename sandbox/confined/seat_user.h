// The two user ids of a seat: the agent's, which is even, and the next, which is the guest's. Safe after a fork.
#pragma once

#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include <csignal>

namespace baton::confined {

// Makes the calling thread act as `agent`, without any capability, while its real and saved ids are the guest's. It can
// then signal the agent's processes and no others; they can neither signal nor trace it.
inline bool BecomeKeeperOf(uid_t agent) {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct none[2] = {};
  return agent != 0 && ::syscall(SYS_setresgid, agent, agent, agent) == 0 &&
         ::syscall(SYS_setresuid, agent + 1, agent, agent + 1) == 0 && ::syscall(SYS_capset, &header, none) == 0 &&
         ::getuid() == agent + 1 && ::geteuid() == agent;
}

// Gives up root for good, and sends SIGKILL to every other process of the seat at once, so that none can fork away.
inline bool KillEveryProcessOf(uid_t agent) {
  if (!BecomeKeeperOf(agent)) return false;
  ::kill(-1, SIGKILL);
  return true;
}

}  // namespace baton::confined
