#include "inference/threads.h"

#include <ATen/Parallel.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "model/model.h"

namespace baton {

void LimitSpinWaiting() {
  if (std::getenv("OMP_WAIT_POLICY") == nullptr) ::setenv("KMP_BLOCKTIME", "1", /*replace=*/0);
}

void RemoveOpenMpMarker() {
  AvailableThreads();
  ::unlink(absl::StrCat("/dev/shm/__KMP_REGISTERED_LIB_", ::getpid(), "_", ::getuid()).c_str());
}

int AvailableThreads() { return at::get_num_threads(); }

int ServingThreads(const Model& model, int available) {
  // A small model's operations take microseconds, while the sandboxes that it drives want the other cores.
  constexpr int64_t kParametersWorthThreads = 2'000'000;
  int64_t parameters = 0;
  for (const Parameter& parameter : model.weights().parameters()) parameters += parameter.size();
  return parameters < kParametersWorthThreads ? 1 : available;
}

void UseThreads(int threads) {
  if (threads != at::get_num_threads()) at::set_num_threads(threads);
}

}  // namespace baton
