#include "tools/bench/placement/simulated_cluster.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace baton {
namespace {

constexpr size_t kCachedImages = 256;

}  // namespace

SimulatedCluster::SimulatedCluster(int nodes, int capacity) : cache_orders_(nodes) {
  for (int index = 0; index < nodes; ++index) {
    reports_.push_back({.name = absl::StrCat("node-", index), .backends = {kSimulatedBackend}, .capacity = capacity});
    indices_[reports_.back().name] = index;
  }
}

double SimulatedCluster::MaxOverMeanLoad() const {
  const int64_t most = std::ranges::max_element(reports_, {}, &gateway::NodeReport::sandboxes)->sandboxes;
  return static_cast<double>(most * std::ssize(reports_)) / static_cast<double>(alive());
}

bool SimulatedCluster::Admit(const std::string& node, const std::string& image, absl::Time end) {
  const int index = indices_.at(node);
  gateway::NodeReport& report = reports_[index];
  if (report.sandboxes >= report.capacity) return false;
  ++report.sandboxes;
  ++admitted_;
  endings_.emplace(end, index);
  std::deque<std::string>& order = cache_orders_[index];
  if (report.cached.insert(image).second) {
    order.push_back(image);
  } else {
    ++cache_hits_;
  }
  if (order.size() > kCachedImages) {
    report.cached.erase(order.front());
    order.pop_front();
  }
  return true;
}

void SimulatedCluster::EndSandboxesUntil(absl::Time now) {
  for (; !endings_.empty() && endings_.top().first <= now; endings_.pop()) --reports_[endings_.top().second].sandboxes;
}

}  // namespace baton
