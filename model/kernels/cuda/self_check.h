// Compares each kernel with its ATen twin on the device itself.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/kernels/device_kernels.h"

namespace baton::cuda {

struct KernelVerdict {
  std::string kernel;
  std::string fault;  // Empty if it agrees with its twin.
};

// Runs every one of `kernels` on inputs drawn from `seed`, and empties those that throw or disagree.
std::vector<KernelVerdict> CheckKernels(DeviceKernels& kernels, uint64_t seed = 0);

// Installs those of `kernels` that pass, and returns a warning for each of the others.
std::vector<std::string> InstallCheckedKernels(DeviceKernels kernels);

}  // namespace baton::cuda
