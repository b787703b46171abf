// The system calls that a sandbox may make.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace baton::container {

// Compiled BPF programs. Loading one costs time in proportion to its size, so the long one is loaded once and
// inherited.
struct SeccompFilters {
  // Allows a list of calls: those for ordinary programs, and those that set a container up. Others fail with ENOSYS.
  std::string shared;
  // Takes the set-up calls away again.
  std::string final;
};

absl::StatusOr<SeccompFilters> CompileSeccompFilters();

}  // namespace baton::container
