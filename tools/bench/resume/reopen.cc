// Resuming a run with a long past, beside the same unfinished rollouts with almost none.
#include <algorithm>
#include <vector>

#include "base/clock.h"
#include "base/status.h"
#include "tools/bench/measure.h"
#include "tools/bench/resume/driven_run.h"
#include "tools/bench/resume/ledger_edits.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

constexpr int kFinishedRollouts = 100'000;
constexpr int kReopenTrials = 3;
constexpr auto kWholeFolder = fs::copy_options::recursive | fs::copy_options::copy_symlinks;
constexpr char kSmallRun[] = "the same run after its first steps";

struct Costs {
  std::vector<double> seconds;
  std::vector<double> cpu_seconds;
  std::vector<double> mebibytes;
};

bool HasPublishedWeights(const RunFolder& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder.checkpoints()), [](const fs::directory_entry& entry) {
    return entry.path().filename().string().starts_with("weights-");
  });
}

// A trainer of its own writes weights as soon as it has rewound, which shows from outside that work has begun.
absl::Status ReopenACopy(const fs::path& original, Costs& costs) {
  DrivenRun run(absl::StrCat(original.string(), "-", costs.seconds.size()));
  fs::copy(original, run.folder().root, kWholeFolder);
  for (const fs::directory_entry& file : fs::directory_iterator(run.folder().ledger())) {
    RETURN_IF_ERROR(SyncPath(file));  // Or the coordinator's first syncs would pay for the copy.
  }
  const absl::Time start = MonotonicNow();
  RETURN_IF_ERROR(run.Resume({"worker.placement=apart"}));
  RETURN_IF_ERROR(run.WaitUntil([&] { return HasPublishedWeights(run.folder()); }, absl::Milliseconds(2)));
  costs.seconds.push_back(absl::ToDoubleSeconds(MonotonicNow() - start));
  ASSIGN_OR_RETURN(const pid_t coordinator, run.ProcessOf("coordinator"));
  ASSIGN_OR_RETURN(costs.cpu_seconds.emplace_back(), CpuSeconds(coordinator));
  ASSIGN_OR_RETURN(const double bytes, PeakResidentBytes(coordinator));
  costs.mebibytes.push_back(bytes / (1 << 20));
  return run.Stop();
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> MeasureReopening(Workspace& workspace) {
  ASSIGN_OR_RETURN(const fs::path job, workspace.SlowToolJob());
  DrivenRun young(workspace.Path("young"));
  RETURN_IF_ERROR(young.Start(job));
  RETURN_IF_ERROR(young.WaitForMoreSteps(2));
  RETURN_IF_ERROR(young.Stop());
  const RunFolder old{workspace.Path("old")};
  fs::copy(young.folder().root, old.root, kWholeFolder);
  RETURN_IF_ERROR(AddTrainedRollouts(old, kFinishedRollouts));

  Costs ours;
  Costs peer;
  for (int trial = 0; trial < kReopenTrials; ++trial) {
    RETURN_IF_ERROR(ReopenACopy(old.root, ours));
    RETURN_IF_ERROR(ReopenACopy(young.folder().root, peer));
  }
  return std::vector<BenchRow>{{"reopen_time", "s", Median(ours.seconds), Median(peer.seconds), kSmallRun},
                               {"reopen_cpu", "s", Median(ours.cpu_seconds), Median(peer.cpu_seconds), kSmallRun},
                               {"reopen_memory", "MiB", Median(ours.mebibytes), Median(peer.mebibytes), kSmallRun}};
}

}  // namespace baton
