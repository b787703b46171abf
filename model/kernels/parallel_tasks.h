#pragma once

#include <atomic>
#include <cstdint>

#include "model/kernels/parallel_for.h"

namespace baton {

// Calls `task(i)` for each i in [0, count), and waits. With `worth_threads`, each of LibTorch's threads takes the next
// task whenever it is free, which suits tasks of unequal size.
template <typename Task>
void ParallelTasks(int64_t count, bool worth_threads, const Task& task) {
  std::atomic<int64_t> next = 0;
  ParallelFor(count, /*grain=*/worth_threads ? 1 : count, [&](int64_t, int64_t) {
    for (int64_t i = next++; i < count; i = next++) task(i);
  });
}

}  // namespace baton
