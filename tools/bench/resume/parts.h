// The parts of `baton bench resume`, each in a file of its own. docs/benchmarks.md gives their methods and rows.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"
#include "tools/bench/resume/workspace.h"

namespace baton {

absl::StatusOr<std::vector<BenchRow>> MeasureNotice(Workspace& workspace);
absl::StatusOr<std::vector<BenchRow>> MeasurePreemptedWork(Workspace& workspace);
absl::StatusOr<std::vector<BenchRow>> MeasureLedgerShare(Workspace& workspace);
absl::StatusOr<std::vector<BenchRow>> MeasureLedgerSpeed(Workspace& workspace);
absl::StatusOr<std::vector<BenchRow>> MeasureReopening(Workspace& workspace);
absl::StatusOr<std::vector<BenchRow>> MeasureAsynchrony(Workspace& workspace);

}  // namespace baton
