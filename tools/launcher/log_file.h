#pragma once

#include <fcntl.h>

#include <filesystem>

#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {

// An emptied file for a child's standard streams.
inline absl::StatusOr<UniqueFd> NewLog(const std::filesystem::path& path) {
  UniqueFd log(::open(path.c_str(), O_WRONLY | O_APPEND | O_TRUNC | O_CREAT | O_CLOEXEC, 0644));
  if (!log.valid()) return ErrnoError("cannot open " + path.string());
  return log;
}

}  // namespace baton
