// Finds the nodes and asks each for its report.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "sandbox/gateway/node_table.h"
#include "sandbox/service/remote.h"

namespace baton::gateway {

struct NodeSources {
  std::vector<sandbox::RemoteAddress> addresses;  // A name stands for each of its addresses.
  std::filesystem::path folder;                   // Of announcements, or empty.
  std::string authorities;                        // PEM text. Empty: the system's.
  std::string key;                                // Empty for nodes that have none.
  bool must_demand_key = false;                   // A node without a gateway's key is not used.
  absl::Duration patience = absl::Seconds(30);    // For a silent node.
};

// Fills `table` from threads of its own, one for each node, until it is destroyed. Both arguments must outlive it. A
// node that is no longer to be found is still asked, until it is lost.
class NodeWatcher {
 public:
  NodeWatcher(const NodeSources& sources, NodeTable& table);

 private:
  using Addresses = std::map<std::string, sandbox::RemoteAddress>;  // By URL.

  void Watch(const std::stop_token& stop);
  Addresses Search();
  absl::Status SearchFolder(Addresses& found);
  absl::Status AddAnnounced(const std::filesystem::path& file, Addresses& found) const;
  void TellOnce(const absl::Status& problem);
  void Poll(const sandbox::RemoteAddress& address, const std::stop_token& stop) const;

  const NodeSources& sources_;
  NodeTable& table_;
  std::set<std::string> told_;
  std::jthread thread_;  // Last, so that it ends first.
};

}  // namespace baton::gateway
