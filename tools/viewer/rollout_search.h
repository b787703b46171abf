// Finding rollouts, a page at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json.h"
#include "tools/viewer/watched_run.h"

namespace baton::viewer {

// An empty field admits every rollout. docs/viewer.md lists the words that each takes.
struct RolloutQuery {
  std::string text;
  std::string task;
  std::optional<int64_t> step;
  std::string split;
  std::string reward;
  std::string end_reason;
  std::string audit;
  std::string sort;
  int64_t limit = 50;
  // These two continue an earlier reply. `until` leaves out what has started since, which would shift the order.
  int64_t cursor = 0;
  std::optional<int64_t> until;
};

// Returns by about `deadline`, with what it has: {rollouts, cursor, until, done, progress}. Until `done`, asking again
// with that `cursor` and `until` gives more. InvalidArgument for a word that a field does not take.
absl::StatusOr<Json> FindRollouts(const Snapshot& snapshot, const RolloutQuery& query, absl::Time deadline);

}  // namespace baton::viewer
