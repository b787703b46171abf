#pragma once

#include <filesystem>

#include "absl/status/status.h"
#include "proto/job.pb.h"
#include "proto/task.pb.h"

namespace baton::harbor {

// Fills `task` from the folder's task.toml and the definitions of its environments. Until CompleteTask, `task.verify`
// holds only what runs before the tests. Every failure is InvalidArgument, and names the file and the key.
absl::Status ReadConfig(const std::filesystem::path& folder, const proto::Job::DataSet& options, proto::Task& task);

}  // namespace baton::harbor
