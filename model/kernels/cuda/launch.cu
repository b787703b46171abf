#include <cuda_runtime.h>

#include "model/kernels/cuda/bodies.h"
#include "model/kernels/cuda/launch.h"

namespace baton::cuda {
namespace {

template <typename Arguments>
__global__ void __launch_bounds__(Arguments::kThreads) Kernel(const __grid_constant__ Arguments arguments) {
  __shared__ Shared shared;
  RunThread(Block{blockIdx.x, static_cast<int>(threadIdx.x), Arguments::kThreads, shared, nullptr}, arguments);
}

template <typename Arguments>
void Queue(const Arguments& arguments, unsigned blocks, cudaStream_t stream) {
  Kernel<<<blocks, Arguments::kThreads, 0, stream>>>(arguments);
}

}  // namespace

const char* Launch(const Call& call, int64_t blocks, int device, void* stream) {
  if (blocks > INT32_MAX) return "too many thread blocks";
  cudaError_t error = cudaSetDevice(device);
  if (error == cudaSuccess) {
    std::visit([&](const auto& arguments) { Queue(arguments, blocks, static_cast<cudaStream_t>(stream)); }, call);
    error = cudaGetLastError();
  }
  return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
}

}  // namespace baton::cuda
