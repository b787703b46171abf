#pragma once

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace baton::guest {

// How many of a cgroup's processes the kernel has killed for want of memory. `counters` is its open memory.events or
// memory.oom_control; 0 if it is neither.
inline int64_t ReadOutOfMemoryKills(int counters) {
  char text[512] = {};
  if (::pread(counters, text, sizeof text - 1, 0) <= 0) return 0;
  constexpr char kKey[] = "oom_kill ";
  const char* key = std::strstr(text, kKey);
  return key == nullptr ? 0 : std::strtoll(key + std::strlen(kKey), nullptr, 10);
}

}  // namespace baton::guest
