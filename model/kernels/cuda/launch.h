#pragma once

#include <cstdint>

#include "model/kernels/cuda/calls.h"

namespace baton::cuda {

// Queues `blocks` thread blocks, from 1 to 2^31 - 1, on a cudaStream_t of the GPU numbered `device`. Returns null, or
// why it could not.
const char* Launch(const Call& call, int64_t blocks, int device, void* stream);

}  // namespace baton::cuda
