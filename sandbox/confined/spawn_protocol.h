// What the node says to the spawner of confined sandboxes, whose standard output is a socket to the node.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>

namespace baton::confined {

// The first request. Answered by guest::Done.
struct Prepare {
  static constexpr uint32_t kType = 111;
  std::string filter;  // The seccomp program that the spawner installs and every sandbox inherits.
  int64_t landlock_version = 0;
  auto Fields() { return std::tie(filter, landlock_version); }
};

// Carries the guest's socket, the sandbox's root folder, and then what the warden is to hold until every process has
// ended: the seat's lock, which it then empties, and further locks. Answered on the guest's socket by Started, or by a
// guest::Done with an error.
struct Spawn {
  static constexpr uint32_t kType = 112;
  int64_t user = 0;
  int64_t max_processes = 0;
  int64_t max_data_bytes = 0;
  int64_t max_file_bytes = 0;
  bool merge_pages = false;
  bool best_effort = false;
  auto Fields() { return std::tie(user, max_processes, max_data_bytes, max_file_bytes, merge_pages, best_effort); }
};

// Carries the pidfds of the guest and of its warden.
struct Started {
  static constexpr uint32_t kType = 113;
  int64_t warden = 0;
  auto Fields() { return std::tie(warden); }
};

}  // namespace baton::confined
