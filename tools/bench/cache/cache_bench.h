// `baton bench cache`: what V4.1's cache design saves, and how far it goes. docs/benchmarks.md describes the method.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/bench/report.h"

namespace baton {

struct CacheBenchOptions {
  std::vector<std::string> parts = {"prefill", "resume", "long", "million", "training"};
  int shorten = 1;  // Divides every length, for a quick trial.
};

absl::StatusOr<std::vector<BenchRow>> RunCacheBench(const CacheBenchOptions& options);

}  // namespace baton
