// What sets the agent's processes apart from the guest, where no namespace does.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "base/unique_fd.h"

namespace baton::guest {

// For each child of the guest, before it acts for the agent. It does nothing in a container.
void RestrictToAgent();

struct Confinement {
  uid_t agent = 0;  // The guest's effective user, but not its real one.
  UniqueFd proc;    // The host's /proc. It leads out of the root, so no path of the agent's may start from it.
  int64_t max_processes = 0;
  int64_t max_data_bytes = 0;
  int64_t max_file_bytes = 0;
};

// For a guest that has no namespaces, before it serves.
void DeclareConfined(Confinement confinement);
bool IsConfined();

// For the guest of a virtual machine, before it serves. The agent is then real root. Unless the guest is PID 1, other
// processes than its descendants belong to the machine's system.
void DeclareInMachine();
bool IsInMachine();

// The folder and the path by which openat and its kin reach an entry of /proc, such as "self/fd/3".
int ProcFolder();
std::string ProcPath(const std::string& entry);

// Lowers both the soft and the hard limit. False, with errno set, on failure.
bool LowerLimit(int resource, int64_t most);

}  // namespace baton::guest
