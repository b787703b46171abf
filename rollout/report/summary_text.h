// A run's summary for people. The text is safe to print to a terminal.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "rollout/report/summary.h"

namespace baton {

// The state, the step and the latest evaluation.
std::string StatusText(const RunSummary& summary);

// StatusText and, for a finished run, its curve, one solved episode and what to try next.
absl::StatusOr<std::string> ResultText(const RunSummary& summary, const Ledger& ledger);

}  // namespace baton
