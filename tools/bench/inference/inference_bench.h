// `baton bench inference`: the serving engine beside llama.cpp.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

struct InferenceBenchOptions {
  int rounds = 5;
  bool alone = false;  // Without the peer.
};

// Downloads the model, and compiles the peer, on first use. Prints its progress to standard error.
absl::StatusOr<std::vector<BenchRow>> RunInferenceBench(const InferenceBenchOptions& options);

}  // namespace baton
