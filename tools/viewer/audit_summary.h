#pragma once

#include "absl/time/time.h"
#include "base/json.h"
#include "tools/viewer/watched_run.h"

namespace baton::viewer {

// What the job's audit found, by kind and by task, in the rollouts that have been read by `deadline`. Ask again until
// the reply's `done`.
Json AuditSummaryJson(const Snapshot& snapshot, absl::Time deadline);

}  // namespace baton::viewer
