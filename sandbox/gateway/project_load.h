// Holds each project to its max_sandboxes, over all nodes.
#pragma once

#include <list>
#include <map>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "sandbox/gateway/node_table.h"
#include "sandbox/service/projects.h"

namespace baton::gateway {

// It adds what this gateway has admitted to what the nodes report. What other replicas admit shows only with the next
// reports. Thread-safe.
class ProjectLoad {
 public:
  // Both must outlive it.
  ProjectLoad(const sandbox::Projects& projects, NodeTable& table) : projects_(projects), table_(table) {}

  // Calls `create` with a place held for one sandbox, or is ResourceExhausted. `create` returns the node on which the
  // sandbox now stays, or "" if it has left none.
  absl::Status WithPlace(const std::string& project, absl::FunctionRef<std::string()> create);

 private:
  // A sandbox that the reports may not count yet.
  struct Admitted {
    absl::Time since;  // When it was admitted, and then when its node answered.
    std::string node;  // Empty until then.
  };
  using List = std::list<Admitted>;

  bool HasRoom(const std::string& project, int64_t most) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const sandbox::Projects& projects_;
  NodeTable& table_;
  absl::Mutex mutex_;
  std::map<std::string, List> admitted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::gateway
