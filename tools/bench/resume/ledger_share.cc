// How much of the quickstart's RL steps goes on the ledger's commits.
#include <vector>

#include "base/status.h"
#include "tools/bench/measure.h"
#include "tools/bench/resume/driven_run.h"
#include "tools/bench/resume/parts.h"

namespace baton {
namespace {

constexpr int kSteps = 10;

}  // namespace

absl::StatusOr<std::vector<BenchRow>> MeasureLedgerShare(Workspace& workspace) {
  ASSIGN_OR_RETURN(const fs::path checkout, CheckoutFolder());
  DrivenRun run(workspace.Path("quickstart"));
  RETURN_IF_ERROR(run.Start(checkout / "examples/quickstart.toml", {absl::StrCat("train.steps=", kSteps)}));
  RETURN_IF_ERROR(run.AwaitExit(0));
  ASSIGN_OR_RETURN(const std::vector<StepMetrics> steps, run.Steps());
  const auto percent = [&](const char* name) { return 100 * Sum(steps, name) / Sum(steps, "time/step"); };
  return std::vector<BenchRow>{{"ledger_share_cpu", "%", percent("time/ledger_cpu")},
                               {"ledger_share_wall", "%", percent("time/ledger")}};
}

}  // namespace baton
