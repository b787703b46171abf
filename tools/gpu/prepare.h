// What a worker does before it loads its model on a GPU.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "model/division.h"
#include "proto/worker.pb.h"

namespace baton {

// Bytes of a GPU's memory. The activations are a low estimate, and the rest is exact.
struct GpuMemory {
  uint64_t weights = 0;  // In float32, and the copies in bfloat16.
  uint64_t optimizer = 0;
  uint64_t activations = 0;
  uint64_t cache = 0;

  // A worker with both roles frees its cache while it trains.
  uint64_t peak() const { return weights + optimizer + (activations > cache ? activations : cache); }
};

// Reads only the model's configuration. With ranks, it counts what this one holds, and not what it borrows.
absl::StatusOr<GpuMemory> EstimateGpuMemory(const proto::WorkerSpec& spec, bool serves, bool trains,
                                            const Division& division = {});

// BadInput, with the parts and the remedies, if `needed` exceeds `free_bytes`.
absl::Status CheckGpuMemory(const GpuMemory& needed, uint64_t free_bytes);

// BadInput if the GPU that `spec` names cannot be used or is too small. Otherwise installs the CUDA kernels that pass
// their check, unless $BATON_CUDA_KERNELS is "off", and warns on stderr of the others.
absl::Status PrepareGpu(const proto::WorkerSpec& spec, bool serves, bool trains, const Division& division = {});

}  // namespace baton
