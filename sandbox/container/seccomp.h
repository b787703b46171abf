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

// A sandbox has one user, so calls that change a file's owner or a process's user or groups succeed and do nothing.
absl::StatusOr<SeccompFilters> CompileSeccompFilters();

// The one program for sandboxes without namespaces, which leaves out whatever would reach the host's network or IPC.
// Unix sockets need `abstract_sockets_are_scoped`, but for connected pairs. Changes of user are real, and so fail.
absl::StatusOr<std::string> CompileConfinedFilter(bool abstract_sockets_are_scoped);

}  // namespace baton::container
