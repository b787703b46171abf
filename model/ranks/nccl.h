// Collectives on CUDA, by NCCL. It neither encrypts nor checks who connects.
//
// NCCL is called directly: c10d's wrapper is in libtorch_cuda, so a build with LibTorch for the CPU could not link it.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "model/ranks/collectives.h"

namespace baton {

// Every rank of `host` calls it, each with a GPU of its own. The result's calls are queued on the device's default
// stream, in order with LibTorch's operations. BadInput in a build without NCCL.
absl::StatusOr<std::unique_ptr<Collectives>> ConnectNccl(Collectives& host, at::Device device);

}  // namespace baton
