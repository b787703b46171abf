// Nodes that only count their sandboxes and remember their latest images.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <queue>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "sandbox/gateway/placement.h"

namespace baton {

inline constexpr char kSimulatedBackend[] = "container";

class SimulatedCluster {
 public:
  SimulatedCluster(int nodes, int capacity);

  // What each node would say now.
  const std::vector<gateway::NodeReport>& reports() const { return reports_; }
  int64_t alive() const { return std::ssize(endings_); }
  double MaxOverMeanLoad() const;
  double ShareWithCachedImage() const { return static_cast<double>(cache_hits_) / static_cast<double>(admitted_); }

  // False if the node is full.
  bool Admit(const std::string& node, const std::string& image, absl::Time end);

  void EndSandboxesUntil(absl::Time now);

 private:
  using Ending = std::pair<absl::Time, int>;

  std::vector<gateway::NodeReport> reports_;
  std::vector<std::deque<std::string>> cache_orders_;  // Oldest first.
  absl::flat_hash_map<std::string, int> indices_;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings_;
  int64_t admitted_ = 0;
  int64_t cache_hits_ = 0;
};

}  // namespace baton
