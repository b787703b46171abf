#include "base/fault_point.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace baton {

void FaultPoint(const char* name) {
  static const int folder = [] {
    const char* path = std::getenv("BATON_FAULT_POINTS");
    return path == nullptr ? -1 : ::open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
  }();
  if (folder >= 0 && ::unlinkat(folder, name, 0) == 0) ::kill(::getpid(), SIGKILL);
}

}  // namespace baton
