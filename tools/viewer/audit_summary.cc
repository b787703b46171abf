#include "tools/viewer/audit_summary.h"

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "tools/viewer/rollout_index.h"

namespace baton::viewer {
namespace {

constexpr size_t kMostListedTasks = 10;

struct Tally {
  int64_t reviewed = 0;
  int64_t flagged = 0;
  int64_t rewarded = 0;  // Of the flagged.
  int64_t first_step = INT64_MAX;

  void Add(const IndexRow& row) {
    ++reviewed;
    if (row.audit_kinds.empty()) return;
    ++flagged;
    rewarded += row.reward > 0 ? 1 : 0;
    first_step = std::min(first_step, row.step);
  }

  Json ToJson() const {
    return {{"reviewed", reviewed},
            {"flagged", flagged},
            {"rewarded", rewarded},
            {"first_step", flagged > 0 ? Json(first_step) : Json()}};
  }
};

template <typename Key>
std::vector<std::pair<Key, Tally>> MostFlaggedFirst(const std::map<Key, Tally>& tallies) {
  std::vector<std::pair<Key, Tally>> sorted(tallies.begin(), tallies.end());
  std::erase_if(sorted, [](const auto& entry) { return entry.second.flagged == 0; });
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) { return entry.second.flagged; });
  return sorted;
}

}  // namespace

Json AuditSummaryJson(const Snapshot& snapshot, absl::Time deadline) {
  const uint64_t known = snapshot.index->Fill(snapshot, deadline);
  Tally all;
  std::map<std::string, Tally> by_kind;
  std::map<int64_t, Tally> by_task;
  snapshot.index->ForEachKnown([&](uint64_t, const IndexRow& row) {
    if (!row.audit_score) return;
    all.Add(row);
    by_task[row.task].Add(row);
    for (const std::string& kind : row.audit_kinds) by_kind[kind].Add(row);
  });
  Json summary = all.ToJson();
  summary["done"] = known == snapshot.rollouts();
  summary["progress"] = static_cast<double>(known) / std::max<double>(snapshot.rollouts(), 1);
  summary["kinds"] = Json::array();
  summary["tasks"] = Json::array();
  for (const auto& [kind, tally] : MostFlaggedFirst(by_kind)) {
    Json& entry = summary["kinds"].emplace_back(tally.ToJson());
    entry["kind"] = kind;
    entry["description"] = snapshot.index->DescribeKind(kind);
  }
  for (const auto& [task, tally] : MostFlaggedFirst(by_task)) {
    if (summary["tasks"].size() == kMostListedTasks) break;
    summary["tasks"].emplace_back(tally.ToJson())["task"] = snapshot.index->TaskId(snapshot, task);
  }
  return summary;
}

}  // namespace baton::viewer
