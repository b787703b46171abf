// Reading Harbor's task folders. docs/harbor.md says what each file and key becomes.
#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/job.pb.h"
#include "proto/task.pb.h"

namespace baton::harbor {

// Whether `path` is a folder, or a task's task.toml.
bool NamesTasks(const std::filesystem::path& path);

// The folder that such a path names.
std::filesystem::path RootOf(const std::filesystem::path& path);

// For a data set of another kind: InvalidArgument if it has a key that only these tasks heed.
absl::Status RefuseItsKeys(const proto::Job::DataSet& set);

// The tasks at or below `set.path`, in the order of their paths; never none. One that cannot run is among them, with
// only its id and `harbor.problem`. The others still need their images and CompleteTask. Errors are InvalidArgument.
absl::StatusOr<std::vector<proto::Task>> ReadTaskFolders(const proto::Job::DataSet& set);

}  // namespace baton::harbor
