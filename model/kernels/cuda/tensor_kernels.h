// The CUDA kernels, called with tensors.
#pragma once

#include <cstdint>
#include <functional>

#include "model/kernels/cuda/calls.h"
#include "model/kernels/device_kernels.h"

namespace baton::cuda {

// Runs at least one thread block, in order with LibTorch's own work. Throws if it cannot.
using Launcher = std::function<void(const Call& call, int64_t blocks)>;

// Launches on LibTorch's current stream for `device`, a GPU with an index.
Launcher GpuLauncher(at::Device device);

// For the CPU. See Emulate.
Launcher EmulatedLauncher(int most_threads);

// All the kernels, unchecked. Shapes beyond the limits in calls.h go to the twins.
DeviceKernels MakeKernels(at::Device device, const Launcher& launch);

}  // namespace baton::cuda
