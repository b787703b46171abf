// Projects: the keys of each, and what it may have.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::sandbox {

// 0 means no limit.
struct Limits {
  int64_t max_sandboxes = 0;
  int64_t max_memory_bytes = 0;  // Of one sandbox. More is refused, and the default is lowered to it.
  int64_t max_disk_bytes = 0;    // The same.
};

struct Project {
  std::vector<std::string> key_digests;  // SHA-256 in hex.
  Limits limits;
};

// By name.
using Projects = std::map<std::string, Project>;

// docs/service.md has the format. InvalidArgument names the file and the line, and never a key.
absl::StatusOr<Projects> ReadProjects(const std::filesystem::path& file);

// None for a project that is not among them.
Limits LimitsOf(const Projects& projects, const std::string& name);

}  // namespace baton::sandbox
