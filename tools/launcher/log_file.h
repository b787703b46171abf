// Files that take a child's standard streams.
#pragma once

#include <fcntl.h>

#include <filesystem>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace baton {

inline constexpr int kKilledBySignal = 128;  // Plus the signal, in an exit code.

// Emptied, if it exists.
inline absl::StatusOr<UniqueFd> NewLog(const std::filesystem::path& path) {
  UniqueFd log(::open(path.c_str(), O_WRONLY | O_APPEND | O_TRUNC | O_CREAT | O_CLOEXEC, 0644));
  if (!log.valid()) return ErrnoError("cannot open " + path.string());
  return log;
}

// The end of a log, for an error message.
inline std::string LastWords(const std::filesystem::path& path) {
  constexpr size_t kLongest = 2000;
  std::string log = ReadFile(path).value_or("");
  log.erase(0, log.size() - std::min(log.size(), kLongest));
  return std::string(absl::StripPrefix(absl::StripAsciiWhitespace(log), "baton: "));
}

}  // namespace baton
