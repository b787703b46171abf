#pragma once

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/files.h"

namespace baton {

// A line of /proc/meminfo, such as "MemAvailable", in bytes.
inline std::optional<int64_t> MachineMemory(const std::string& field) {
  const std::string lines = "\n" + ReadFile("/proc/meminfo").value_or("");
  const size_t at = lines.find("\n" + field + ":");
  if (at == std::string::npos) return std::nullopt;
  return std::strtoll(&lines[at + field.size() + 2], nullptr, 10) << 10;
}

}  // namespace baton
