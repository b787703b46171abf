// The guest of a virtual machine: the same as a container's, but as real root, and with init in the node's place.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/unique_fd.h"
#include "sandbox/guest/protocol.h"
#include "sandbox/guest/wire.h"
#include "sandbox/vm/link/protocol.h"

namespace baton::vm {

class GuestProcess {
 public:
  // Starts it in `cgroup`, which is an open folder or invalid. Failures throw.
  GuestProcess(Boot::Kind kind, UniqueFd cgroup);

  pid_t pid() const { return pid_; }

  // Only the first call counts. The guest then answers whoever dials it.
  void Configure(guest::Configure setup);

  // Does not block. Invalid on failure.
  UniqueFd Dial() const;

  int64_t OutOfMemoryKills() const;

 private:
  pid_t pid_ = 0;
  std::optional<wire::Channel> first_link_;
  UniqueFd listener_;
  UniqueFd memory_counters_;
};

// A cgroup with the sandbox's limits, which make a command fail as it would in a container. Root can lift them, and
// meets those of the machine. Invalid if the kernel has no cgroup v2. Call it after MountLayers.
UniqueFd MakeCgroup(const Boot& request);

}  // namespace baton::vm
