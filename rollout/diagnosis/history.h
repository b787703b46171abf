// A run's metrics and timeline, as the viewer draws them and the diagnosis reads them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rollout/diagnosis/timeline.h"
#include "rollout/report/summary.h"
#include "storage/ledger.h"

namespace baton {

// A table with a row for each step. A value is NaN where the step lacks the metric, and infinite if it was not finite.
struct Curves {
  std::vector<int64_t> steps;
  std::vector<int64_t> unix_millis;  // When each ended.
  std::map<std::string, std::vector<double>, std::less<>> metrics;

  size_t size() const { return steps.size(); }
  void Add(int64_t step, int64_t millis, const google::protobuf::Map<std::string, double>& values);

  // Empty if no step has the metric.
  std::span<const double> operator[](std::string_view name) const;
};

struct RunHistory {
  RunSummary summary;
  Curves warm_start;
  Curves steps;
  Curves evaluations;
  Timeline timeline;
  bool has_harbor_tasks = false;
};

// Whether `ledger` still holds all that `history` was read from. It does not if commits were lost, or if the folder has
// been given to another run.
bool Continues(const Ledger& ledger, const RunHistory& history);

// Reads only the updates that `earlier`, which the ledger must continue, lacks.
absl::StatusOr<RunHistory> ReadHistory(const RunFolder& folder, const Ledger& ledger, bool live,
                                       RunHistory earlier = {});

}  // namespace baton
