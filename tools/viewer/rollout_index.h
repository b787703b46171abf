// What rollouts are filtered and sorted by, kept in memory. Each is read when it is first asked for, and again only
// while it can still change.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "rollout/record/rollout.h"
#include "tools/viewer/watched_run.h"

namespace baton::viewer {

struct IndexRow {
  int64_t task = -1;  // Stays so if the record is damaged.
  int64_t step = 0;
  std::optional<double> reward;
  std::optional<double> audit_score;
  std::vector<std::string> audit_kinds;  // Empty unless it is flagged.
  double seconds = 0;
  int32_t sampled_tokens = 0;
  proto::EndReason end_reason = proto::RUNNING;
  bool held_out = false;
};

// The step that trained on the rollout, or else the one that it was sampled for. For a held-out one, the step that it
// measures.
int64_t StepOf(const Rollout& rollout);

// Thread-safe.
class RolloutIndex {
 public:
  // `id` must be one of the snapshot's.
  IndexRow Row(const Snapshot& snapshot, uint64_t id);

  // Reads rows until all are current or `deadline` passes, and returns how many have been read at some time.
  uint64_t Fill(const Snapshot& snapshot, absl::Time deadline);

  // Visits those, in order. The visitor must not call the index.
  void ForEachKnown(absl::FunctionRef<void(uint64_t id, const IndexRow&)> visit);

  // Empty if there is no such task.
  std::string TaskId(const Snapshot& snapshot, int64_t task);

  // What the findings that have been read say of a kind.
  std::string DescribeKind(const std::string& kind);

 private:
  struct Entry {
    IndexRow row;
    std::optional<uint64_t> commit;  // At which it was read.
    bool is_final = false;

    bool IsCurrent(const Snapshot& snapshot) const { return is_final || commit == snapshot.commit; }
  };

  absl::Mutex mutex_;
  std::vector<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<int64_t, std::string> task_ids_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::string> descriptions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace baton::viewer
