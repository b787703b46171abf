// Trained samples a second on long-tailed episodes, with steps that overlap them and with steps that wait.
#include <vector>

#include "base/status.h"
#include "tools/bench/resume/driven_run.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

constexpr int kStepsPerEpoch = 8;

struct Throughput {
  double samples_per_second = 0;
  double masked_percent = 0;
};

// The first step is left out, since it includes the start-up.
absl::StatusOr<Throughput> Train(const fs::path& folder, const fs::path& job, const Settings& settings, int steps) {
  DrivenRun run(folder);
  RETURN_IF_ERROR(run.Start(job, settings));
  RETURN_IF_ERROR(run.WaitForMoreSteps(1 + steps));
  RETURN_IF_ERROR(run.Stop());
  ASSIGN_OR_RETURN(std::vector<StepMetrics> timed, run.Steps());
  timed.erase(timed.begin());
  double sampled_tokens = 0;
  double masked_tokens = 0;
  for (const StepMetrics& step : timed) {
    const double tokens = step.at("rollouts") * step.at("response_length_mean");
    sampled_tokens += tokens;
    masked_tokens += tokens * step.at("stale_token_fraction");
  }
  const double masked = masked_tokens / sampled_tokens;
  return Throughput{.samples_per_second = Sum(timed, "rollouts") * (1 - masked) / Sum(timed, "time/step"),
                    .masked_percent = 100 * masked};
}

}  // namespace

absl::StatusOr<std::vector<BenchRow>> MeasureAsynchrony(Workspace& workspace) {
  ASSIGN_OR_RETURN(const fs::path job, workspace.SlowToolJob());
  // More steps, so that the episodes in flight at either end weigh little.
  ASSIGN_OR_RETURN(const Throughput ours, Train(workspace.Path("async"), job, {}, 3 * kStepsPerEpoch));
  ASSIGN_OR_RETURN(const Throughput peer,
                   Train(workspace.Path("sync"), job, {"train.max_staleness=0"}, kStepsPerEpoch));
  return std::vector<BenchRow>{{"async_samples", "samples/s", ours.samples_per_second, peer.samples_per_second,
                                "train.max_staleness = 0", /*more_is_better=*/true},
                               {"async_masked_tokens", "%", ours.masked_percent}};
}

}  // namespace baton
