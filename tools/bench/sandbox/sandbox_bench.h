// `baton bench sandbox` and `baton bench density`. docs/benchmarks.md has their methods.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

// It needs root, and a process that has no threads yet.
absl::StatusOr<std::vector<BenchRow>> RunSandboxBench(int rounds);

struct DensityOptions {
  std::vector<std::string> parts = {"live", "cycles", "memory", "latency"};
  int sandboxes = 3200;
  int cycles = 100'000;
};

absl::StatusOr<std::vector<BenchRow>> RunDensityBench(const DensityOptions& options);

struct GatewayBenchOptions {
  int nodes = 3;
  int sandboxes = 600;
  int clients = 16;
  int rounds = 5;
};

// Bursts through a gateway to real nodes on this machine, and straight to them. docs/gateway.md has the method.
absl::StatusOr<std::vector<BenchRow>> RunGatewayBench(const GatewayBenchOptions& options);

struct VmBenchOptions {
  int guests = 16;
  int toolkit_mebibytes = 256;  // A layer that they read, besides the default image.
  int rounds = 5;
};

// A start from a template against a boot, and shared layers against copied ones. It changes the process's environment.
absl::StatusOr<std::vector<BenchRow>> RunVmBench(const VmBenchOptions& options);

}  // namespace baton
