#pragma once

#include <stdexcept>
#include <string>

#include "sandbox/guest/files.h"

namespace baton::vm {

// For the system calls of a boot, whose first failure is reported to the node. Throws std::runtime_error.
inline int Must(long result, const std::string& action) {
  if (result < 0) throw std::runtime_error(guest::DescribeErrno("cannot " + action));
  return static_cast<int>(result);
}

}  // namespace baton::vm
