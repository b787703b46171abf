// `baton bench audit`: how fast logs are audited, and in how much memory.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

// Audits `logs` again and again in one command, up to about `trajectories`. The peer is the same with a tenth of them.
absl::StatusOr<std::vector<BenchRow>> RunAuditBench(const std::vector<std::string>& logs, int trajectories);

}  // namespace baton
