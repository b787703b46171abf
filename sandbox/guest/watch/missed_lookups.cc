#include "sandbox/guest/watch/missed_lookups.h"

#include <cerrno>
#include <utility>

#include "base/path_set.h"
#include "sandbox/guest/watch/openat2.h"

namespace baton::guest {

MissedLookups::MissedLookups(const std::vector<std::string>& patterns) {
  for (const std::string& pattern : patterns) {
    std::string path = AbsolutePath(pattern, "/");
    // /proc keeps no such entries.
    if (!path.starts_with("/proc/")) candidates_.push_back({std::move(path)});
  }
}

std::optional<std::vector<std::string>> MissedLookups::Take() {
  std::vector<std::string> paths;
  for (Candidate& candidate : candidates_) {
    const int error = TryFolder(candidate.path, kResolveCached | kResolveNoSymlinks);
    if (error == EINVAL) return std::nullopt;
    const bool has_entry = error == ENOENT && TryFolder(AbsolutePath("..", candidate.path), kResolveNoSymlinks) == 0;
    if (has_entry && !candidate.has_entry) paths.push_back(candidate.path);
    candidate.has_entry = has_entry;
  }
  return paths;
}

}  // namespace baton::guest
