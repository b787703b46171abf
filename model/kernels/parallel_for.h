#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace baton {

// Calls `body(begin, end)` for parts of [0, count) on LibTorch's threads, and waits. A part has at least `grain`
// items. Unlike at::parallel_for, it needs no OpenMP in the caller's build.
void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> body);

// How many threads ParallelFor may use.
int ThreadCount();

}  // namespace baton
