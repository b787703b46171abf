// `baton bench grpo`: whole GRPO steps, beside TRL's. docs/benchmarks.md describes the method.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

struct GrpoBenchOptions {
  int steps = 3;  // Timed on each side, after one that is not.
  int layers = 30;
  int vocabulary = 49152;
  int peer_micro_batch = 4;  // Sequences.
};

// Baton runs in this process and the peer in a child. Progress goes to standard error.
absl::StatusOr<std::vector<BenchRow>> RunGrpoBench(const GrpoBenchOptions& options);

}  // namespace baton
