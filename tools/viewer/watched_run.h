// A run that may be changing, as a series of snapshots.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "model/text/tokenizer.h"
#include "rollout/diagnosis/history.h"
#include "rollout/record/run_folder.h"
#include "storage/ledger.h"

namespace baton::viewer {

class RolloutIndex;

struct Snapshot {
  std::shared_ptr<const Ledger> ledger;
  uint64_t commit = 0;  // Equal in snapshots of the same commits.
  // Changes when what was read before is void, and so differs between two viewers too.
  int64_t generation = 0;
  RunHistory history;
  std::shared_ptr<RolloutIndex> index;  // Shared by the snapshots of a generation.

  const proto::Run& run() const { return history.summary.run; }
  uint64_t rollouts() const { return history.summary.progress.position().next_rollout(); }
};

// Thread-safe. It reads the run only when asked, so a viewer that nobody looks at costs the job nothing.
class WatchedRun {
 public:
  explicit WatchedRun(RunFolder folder) : folder_(std::move(folder)) {}

  // At most half a second old.
  absl::StatusOr<std::shared_ptr<const Snapshot>> Current();

  // That of the model. It is loaded once.
  absl::StatusOr<Tokenizer> TokenizerOf(const Snapshot& snapshot);

 private:
  const RunFolder folder_;
  absl::Mutex mutex_;
  std::shared_ptr<const Snapshot> current_ ABSL_GUARDED_BY(mutex_);
  absl::Time checked_ ABSL_GUARDED_BY(mutex_);
  absl::Mutex tokenizer_mutex_;
  std::optional<Tokenizer> tokenizer_ ABSL_GUARDED_BY(tokenizer_mutex_);
  int64_t tokenizer_generation_ ABSL_GUARDED_BY(tokenizer_mutex_) = 0;
};

}  // namespace baton::viewer
