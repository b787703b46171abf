// What the node says to the spawner, whose standard output is a socket to the node.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>

namespace baton::container {

// The first request. Answered by guest::Done.
struct Prepare {
  static constexpr uint32_t kType = 101;
  int64_t host_id = 0;        // The user and group, in the spawner's namespace, that sandbox root stands for.
  std::string shared_filter;  // Seccomp programs: one that the spawner installs and every container inherits,
  std::string final_filter;   // and one that each container adds once it is set up.
  auto Fields() { return std::tie(host_id, shared_filter, final_filter); }
};

// Carries the guest's socket; then the cgroup v2 folder, if `has_cgroup_v2`; then an unattached mount of each layer,
// bottom first; then each cgroup v1 `tasks` file.
// Answered on the guest's socket by guest::Done, which on success carries the guest's pidfd and the writable layer.
struct Spawn {
  static constexpr uint32_t kType = 103;
  int64_t layers = 0;
  int64_t disk_bytes = 0;
  int64_t disk_files = 0;
  bool has_cgroup_v2 = false;
  // Resource limits that stand in for missing cgroups; 0 for none.
  int64_t max_processes = 0;
  int64_t max_data_bytes = 0;
  bool with_network = false;
  bool merge_pages = false;
  bool best_effort = false;
  bool own_cores = false;
  bool with_kvm = false;
  auto Fields() {
    return std::tie(layers, disk_bytes, disk_files, has_cgroup_v2, max_processes, max_data_bytes, with_network,
                    merge_pages, best_effort, own_cores, with_kvm);
  }
};

}  // namespace baton::container
