// Chooses the node for a new sandbox, from load reports that are always somewhat old.
//
// A gateway's replicas never coordinate. Each compares a few nodes drawn at random, so that they do not all rush to
// the one that looked emptiest, and adds to a report what it has itself placed there since.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace baton::gateway {

struct NodeReport {
  std::string name;
  std::vector<std::string> backends;
  int64_t sandboxes = 0;
  int64_t capacity = 1;                     // The most it takes. Nodes are filled in proportion to this.
  absl::flat_hash_set<std::string> cached;  // Images and layers, named as in PlacementRequest.
  bool draining = false;
  bool healthy = true;
};

struct PlacementRequest {
  std::string_view backend;
  std::span<const std::string> layers;   // The image and the layers that it needs.
  std::span<const std::string> refused;  // Nodes that were tried for it already.
};

struct PlacementOptions {
  uint64_t seed = 0;  // Must differ between replicas.
  int samples = 4;
  absl::Duration max_report_age = absl::Seconds(30);  // A node that has been silent for longer gets nothing.
};

// Thread-safe. All times are of one monotonic clock.
class Placement {
 public:
  explicit Placement(const PlacementOptions& options) : options_(options) {}

  // Adds a node, or replaces what is known of it. `asked_at` is when the report was asked for, not when it came: it is
  // taken to count the sandboxes that were made before then. One older than the last is ignored.
  void Report(NodeReport report, absl::Time asked_at);

  // The node gets nothing until its next report.
  void MarkUnreachable(std::string_view node);

  void Remove(std::string_view node);

  // The name of a node. Every success must be followed by one Settle. A node that looks full is chosen only when all
  // do; it has the last word.
  //   FailedPrecondition: no known node has the backend.
  //   ResourceExhausted: every node that could take it has refused.
  //   Unavailable: all that have the backend are unhealthy, silent or draining.
  absl::StatusOr<std::string> Place(const PlacementRequest& request, absl::Time now);

  // The node has answered: it has `created` the sandbox, or has not.
  void Settle(std::string_view node, bool created, absl::Time now);

 private:
  struct Node {
    int64_t load() const { return report.sandboxes + unanswered + std::ssize(created_since_report); }
    bool looks_full() const { return load() >= report.capacity; }
    // Lower is better.
    double Cost(std::span<const std::string> layers) const;

    NodeReport report;
    absl::Time asked_at = absl::InfinitePast();
    int64_t unanswered = 0;
    std::deque<absl::Time> created_since_report;
  };

  void IndexBackends() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const PlacementOptions options_;
  absl::Mutex mutex_;
  uint64_t draws_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::node_hash_map<std::string, Node> nodes_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::vector<Node*>> by_backend_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::gateway
