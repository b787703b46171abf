#pragma once

#include <chrono>

#include "absl/time/time.h"

namespace baton {

// For deadlines and durations. It has no meaning as a date, never jumps, and stands still while the machine sleeps.
inline absl::Time MonotonicNow() {
  return absl::UnixEpoch() + absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace baton
