// Finding the cgroups that this process is in.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace baton::container {

struct CgroupMount {
  bool v2 = false;
  std::vector<std::string> controllers;  // Of a v1 hierarchy.
  std::filesystem::path top;             // The mount point.
  std::filesystem::path own;             // Our cgroup: `top` or a folder below it.
};

// From the texts of /proc/self/cgroup and /proc/self/mountinfo: one mount for each hierarchy in which we are visible.
std::vector<CgroupMount> ParseCgroupMounts(std::string_view cgroups, std::string_view mountinfo);

}  // namespace baton::container
