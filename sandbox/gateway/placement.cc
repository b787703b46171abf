#include "sandbox/gateway/placement.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/random.h"

namespace baton::gateway {
namespace {

// A node that has all the layers counts as holding this much less. Each replica grants the fixed part on its own, so it
// is just enough to outweigh one sandbox.
constexpr double kCachedSandboxes = 1.25;
constexpr double kCachedShareOfLoad = 0.02;

}  // namespace

double Placement::Node::Cost(std::span<const std::string> layers) const {
  const auto held = std::ranges::count_if(layers, [&](const auto& layer) { return report.cached.contains(layer); });
  const double cached_share = layers.empty() ? 0 : static_cast<double>(held) / static_cast<double>(layers.size());
  const auto load_after = static_cast<double>(load() + 1);
  return (load_after - cached_share * (kCachedSandboxes + kCachedShareOfLoad * load_after)) /
         static_cast<double>(std::max<int64_t>(report.capacity, 1));
}

void Placement::Report(NodeReport report, absl::Time asked_at) {
  const absl::MutexLock lock(mutex_);
  Node& node = nodes_[report.name];
  if (asked_at < node.asked_at) return;
  const bool backends_changed = node.report.backends != report.backends;
  node.report = std::move(report);
  node.asked_at = asked_at;
  std::erase_if(node.created_since_report, [&](absl::Time created) { return created < asked_at; });
  if (backends_changed) IndexBackends();
}

void Placement::MarkUnreachable(std::string_view node) {
  const absl::MutexLock lock(mutex_);
  if (const auto found = nodes_.find(node); found != nodes_.end()) found->second.report.healthy = false;
}

void Placement::Remove(std::string_view node) {
  const absl::MutexLock lock(mutex_);
  if (nodes_.erase(node) > 0) IndexBackends();
}

void Placement::IndexBackends() {
  by_backend_.clear();
  for (auto& [name, node] : nodes_) {
    for (const std::string& backend : node.report.backends) by_backend_[backend].push_back(&node);
  }
  // A hash map's order differs between processes, and a seed must replay.
  for (auto& [backend, nodes] : by_backend_) {
    std::ranges::sort(nodes, {}, [](const Node* node) -> const std::string& { return node->report.name; });
  }
}

absl::StatusOr<std::string> Placement::Place(const PlacementRequest& request, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  const auto found = by_backend_.find(request.backend);
  if (found == by_backend_.end()) {
    return absl::FailedPreconditionError(absl::StrCat("no node has the backend \"", request.backend, "\""));
  }
  std::vector<Node*>& nodes = found->second;
  const absl::Time oldest_report = now - options_.max_report_age;
  Node* best = nullptr;
  std::pair<bool, double> best_rank;
  bool some_refused = false;
  // A shuffle that stops once it has met enough nodes with room.
  for (size_t next = 0, with_room = 0; next < nodes.size() && std::cmp_less(with_room, options_.samples); ++next) {
    std::swap(nodes[next], nodes[next + RandomBits(options_.seed, draws_++) % (nodes.size() - next)]);
    Node& node = *nodes[next];
    if (!node.report.healthy || node.report.draining || node.asked_at < oldest_report) continue;
    if (std::ranges::find(request.refused, node.report.name) != request.refused.end()) {
      some_refused = true;
      continue;
    }
    if (!node.looks_full()) ++with_room;
    const std::pair rank(node.looks_full(), node.Cost(request.layers));
    if (best == nullptr || rank < best_rank) std::tie(best, best_rank) = std::pair(&node, rank);
  }
  if (best == nullptr) {
    const std::string all = absl::StrCat("every node with the backend \"", request.backend, "\" ");
    return some_refused ? absl::ResourceExhaustedError(all + "that is in service has refused the sandbox")
                        : absl::UnavailableError(all + "is unreachable or being drained");
  }
  ++best->unanswered;
  return best->report.name;
}

void Placement::Settle(std::string_view node, bool created, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  const auto found = nodes_.find(node);
  // It may have been removed, and added again, since Place.
  if (found == nodes_.end() || found->second.unanswered == 0) return;
  --found->second.unanswered;
  if (created) found->second.created_since_report.push_back(now);
}

}  // namespace baton::gateway
