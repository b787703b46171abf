#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace baton {

// Calls `body(begin, end)` for parts of [0, count) on LibTorch's threads, and waits. A part has at least `grain`
// items. Unlike at::parallel_for, it needs no OpenMP in the caller's build.
void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> body);

// How many threads ParallelFor may use.
int ThreadCount();

// Runs `body` on this thread, while the others stand by for its calls of ParallelFor. For a long series of short calls:
// each starts sooner, and none waits for a thread that has lost its core before taking a part. LibTorch's own
// operations have one thread meanwhile.
void WithThreadsStandingBy(absl::FunctionRef<void()> body);

inline constexpr int64_t kReadAheadBytes = 1 << 20;

// Has threads that stand by spend their idle time bringing kReadAheadBytes from `start` on into the processor's caches.
// The memory must stay readable until WithThreadsStandingBy returns. Outside of that it does nothing.
void ReadAheadWhenIdle(const void* start);

}  // namespace baton
