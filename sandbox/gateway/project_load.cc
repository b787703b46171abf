#include "sandbox/gateway/project_load.h"

#include <utility>

#include "base/clock.h"
#include "sandbox/service/quota.h"

namespace baton::gateway {
namespace {

// By then the reports are taken to count a call that is still in progress, which a RunOnce may be for hours.
constexpr absl::Duration kReportedAfter = absl::Seconds(10);

}  // namespace

bool ProjectLoad::HasRoom(const std::string& project, int64_t most) {
  const std::map<std::string, NodeTable::Count> counts = table_.Counts(project);
  List& admitted = admitted_[project];
  std::erase_if(admitted, [&](const Admitted& one) {
    const auto count = counts.find(one.node);
    return !one.node.empty() && (count == counts.end() || count->second.asked_at >= one.since);
  });
  int64_t total = 0;
  const absl::Time reported = MonotonicNow() - kReportedAfter;
  for (const Admitted& one : admitted) total += !one.node.empty() || one.since > reported ? 1 : 0;
  for (const auto& [node, count] : counts) total += count.sandboxes;
  return total < most;
}

absl::Status ProjectLoad::WithPlace(const std::string& project, absl::FunctionRef<std::string()> create) {
  const sandbox::Limits limits = sandbox::LimitsOf(projects_, project);
  if (limits.max_sandboxes == 0) {
    create();
    return absl::OkStatus();
  }
  List::iterator own;
  for (bool is_fresh = false;; is_fresh = true) {
    absl::ReleasableMutexLock lock(mutex_);
    if (HasRoom(project, limits.max_sandboxes)) {
      own = admitted_[project].insert(admitted_[project].end(), {.since = MonotonicNow()});
      break;
    }
    if (is_fresh) return sandbox::ProjectIsFull(project, limits);
    lock.Release();
    table_.AwaitReports();  // The last ones may count sandboxes that have ended.
  }
  std::string node = create();
  const absl::MutexLock lock(mutex_);
  if (node.empty()) {
    admitted_[project].erase(own);
  } else {
    *own = {MonotonicNow(), std::move(node)};
  }
  return absl::OkStatus();
}

}  // namespace baton::gateway
