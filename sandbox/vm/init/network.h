// A machine's network, all of which leads to QEMU and from there to the node's relay.
#pragma once

#include <poll.h>

#include <map>
#include <string>
#include <vector>

#include "base/unique_fd.h"

namespace baton::vm {

// As far as it can: a system of the user's may have done it already.
void BringUpNetwork();

// Ports of the machine's loopback that a rule opens on the host's.
class Forwards {
 public:
  // A port on which the agent serves stays the agent's.
  void Set(const std::vector<std::string>& ports);

  void AddWatches(std::vector<pollfd>& watches) const;
  // Starts a child process for each connection that waits.
  void Accept() const;

 private:
  std::map<int, UniqueFd> listeners_;
};

}  // namespace baton::vm
