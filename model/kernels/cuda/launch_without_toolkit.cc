#include "model/kernels/cuda/launch.h"

namespace baton::cuda {

const char* Launch(const Call& /*call*/, int64_t /*blocks*/, int /*device*/, void* /*stream*/) {
  return "Baton was built without nvcc 13 or later; set CUDA_HOME and run tools/setup/build";
}

}  // namespace baton::cuda
