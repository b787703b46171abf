#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

struct LayersBenchOptions {
  int sandboxes = 8;  // In a burst.
  int rounds = 5;
};

// Loading on demand against loading eagerly, and layers against tar.gz. Each burst has a new node and an empty cache.
// It needs root, and changes the process's environment.
absl::StatusOr<std::vector<BenchRow>> RunLayersBench(const LayersBenchOptions& options);

}  // namespace baton
