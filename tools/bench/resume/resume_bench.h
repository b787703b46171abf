// `baton bench resume`: what preemption, the ledger and asynchronous steps cost and gain.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

std::vector<std::string> ResumeBenchParts();

// Runs the named parts, with the programs beside this one. Progress goes to standard error.
absl::StatusOr<std::vector<BenchRow>> RunResumeBench(const std::vector<std::string>& parts);

}  // namespace baton
