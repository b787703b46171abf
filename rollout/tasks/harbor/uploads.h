// A task's tests/ or solution/, as Harbor would copy it into a sandbox.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "proto/task.pb.h"

namespace baton::harbor {

using TaskFiles = google::protobuf::RepeatedPtrField<proto::TaskFile>;

struct Upload {
  std::string folder;  // In the task's.
  std::string script;  // In that folder. It becomes executable, and loses what Windows added to it.
  int64_t skip_above_bytes = INT64_MAX;
};

// Honours .harborignore files. A link is replaced by what it leads to, which must be in the task. Empty if there is no
// such folder. Every failure is InvalidArgument.
absl::StatusOr<TaskFiles> ReadUpload(const std::filesystem::path& task, const Upload& upload);

// InvalidArgument unless `path` leads to something within `task`, which may come from anyone.
absl::Status CheckInside(const std::filesystem::path& task, const std::filesystem::path& path);

// `path`, if it leads to a regular file within `task`, as text.
absl::StatusOr<std::string> ReadTaskText(const std::filesystem::path& task, const std::filesystem::path& path);

}  // namespace baton::harbor
