// `baton bench placement`: the gateway's choice of nodes, over a simulated cluster.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

struct PlacementBenchOptions {
  int nodes = 160;
  int capacity = 3200;  // Of each node.
  int gateways = 4;
  int burst = 32'000;
  double report_seconds = 5;
  int rounds = 3;
};

// The peer chooses nodes at random.
absl::StatusOr<std::vector<BenchRow>> RunPlacementBench(const PlacementBenchOptions& options);

}  // namespace baton
