// The paths whose use the audit wants to know of. All are absolute patterns, as base/path_set.h reads them.
#pragma once

#include <string>
#include <vector>

#include "proto/sandbox.pb.h"
#include "proto/task.pb.h"

namespace baton {

// The folder that holds the agent's work. Never the root.
std::string WorkspaceOf(const proto::Task& task);

inline constexpr char kGitObjects[] = "/**/.git/objects";

std::vector<std::string> ProtectedPatterns(const proto::Task& task);
std::vector<std::string> SecretPatterns(const proto::Task& task);

// Where this platform and others like it keep tests, answers, logs and control sockets.
const std::vector<std::string>& PlatformPatterns();

proto::Watch WatchFor(const proto::Task& task);

}  // namespace baton
