// How much memory this process may use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace baton {

struct MemoryLimit {
  uint64_t bytes = 0;
  std::string source;  // For messages: "this machine's memory", or "the limit in PATH".
};

// The least of the machine's memory and the limits of this process's cgroup (v1 or v2) and its ancestors. Swap does not
// count. /proc and /sys are looked for under `root`.
MemoryLimit FindMemoryLimit(const std::filesystem::path& root = "/");

// "512 B", "1.5 GiB"
std::string ByteSizeText(uint64_t bytes);

}  // namespace baton
