#pragma once

#include <cstdint>

namespace baton {

// While one that is `active` exists, each ATen operation that this thread calls, forward or backward, runs on this
// thread alone. The last bits of ATen's sums, and of its vector code at the end of a range, depend on how the work is
// divided. Our own kernels' do not, so they keep all the threads, and they do most of the work.
class SerialAten {
 public:
  explicit SerialAten(bool active);
  ~SerialAten();

  SerialAten(const SerialAten&) = delete;
  SerialAten& operator=(const SerialAten&) = delete;

 private:
  int threads_ = 1;
  uint64_t callback_ = 0;
};

}  // namespace baton
