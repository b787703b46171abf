#include "model/kernels/parallel_for.h"

#include <torch/csrc/stable/c/shim.h>

#include "absl/log/check.h"

namespace baton {

void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> body) {
  const auto call = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<decltype(body)*>(context))(begin, end);
  };
  CHECK_EQ(torch_parallel_for(0, count, grain, call, &body), AOTI_TORCH_SUCCESS);
}

int ThreadCount() {
  uint32_t threads = 1;
  CHECK_EQ(torch_get_num_threads(&threads), AOTI_TORCH_SUCCESS);
  return static_cast<int>(threads);
}

}  // namespace baton
