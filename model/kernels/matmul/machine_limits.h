// How fast this machine can read memory and multiply, on all of LibTorch's threads.
#pragma once

#include <cstdint>
#include <memory>

namespace baton {

struct MachineLimits {
  double bytes_per_second = 0;
  double flops = 0;  // In float32. A multiply-add is two.
};

class LimitProbe {
 public:
  // Bandwidth is measured on `bytes` of memory of the kind that holds packed weights, so caches help both alike.
  explicit LimitProbe(int64_t bytes);

  // One try: a pass over the memory, and a few milliseconds of arithmetic.
  MachineLimits Measure() const;

 private:
  int64_t bytes_;
  std::shared_ptr<uint8_t> memory_;
};

}  // namespace baton
