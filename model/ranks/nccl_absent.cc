#include "base/status.h"
#include "model/ranks/nccl.h"

namespace baton {

absl::StatusOr<std::unique_ptr<Collectives>> ConnectNccl(Collectives& /*host*/, at::Device device) {
  return BadInput("several ranks on \"", device.str(), "\" need NCCL, and this Baton was built without the CUDA ",
                  "Toolkit or the CUDA build of LibTorch (see docs/gpu.md)");
}

}  // namespace baton
