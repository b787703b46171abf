// Runs the CUDA kernels' own code on the CPU, for tests.
#pragma once

#include <cstdint>

#include "model/kernels/cuda/calls.h"

namespace baton::cuda {

// Each thread of a block is a coroutine that runs from one barrier to the next. Their order is reversed from block to
// block and shared memory starts as NaN, so that a race or a stale read changes the result. A barrier that only some
// threads reach aborts. Blocks have the GPU's number of threads, or `most_threads` if that is less, which is quicker.
void Emulate(const Call& call, int64_t blocks, int most_threads);

}  // namespace baton::cuda
