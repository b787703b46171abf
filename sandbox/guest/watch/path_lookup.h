// Finding the file that a path means to another process. For the thread that serves the trap, and no other.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "sandbox/guest/watch/caller.h"

namespace baton::guest {

// As a system call was given it.
struct PathArgument {
  int folder = AT_FDCWD;  // The caller's descriptor.
  std::string text;       // Empty: `folder` itself.
  bool follow_last_link = true;
  bool folder_is_root = false;
};

struct FoundPath {
  enum class State { kExists, kAbsent, kUnreachable };  // Absent: only the last name is missing.
  State state = State::kUnreachable;
  // Absolute, with links resolved as far as the lookup came. Empty for a file that has no path, such as a pipe.
  std::string path;
  std::vector<std::string> spellings;  // How it read at each link on the way.
  UniqueFd file;
  struct stat info{};

  bool exists() const { return state == State::kExists; }
  // Whether it exists, and a process without capabilities gets R_OK, W_OK or X_OK.
  bool Permits(int access) const;
  // Whether it is in the guest's own part of /proc.
  bool IsOfGuest() const;
};

// The absolute path, if no link is on the way. This costs one lookup, where LookUp costs several for each name.
std::optional<std::string> LinkFreePath(const Caller& caller, const PathArgument& argument);

FoundPath LookUp(const Caller& caller, const PathArgument& argument);

}  // namespace baton::guest
