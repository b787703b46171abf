// Reading task files. docs/tasks.md describes the format and its limits.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/task.pb.h"

namespace baton {

// The first `limit` tasks, or all of them for 0; never none. Rows shaped like HumanEval and MBPP become ordinary
// tasks. Every failure is InvalidArgument and names the source, the line, the field and the cause. Relative
// paths of images start at the file's folder, or at `folder`.
absl::StatusOr<std::vector<proto::Task>> ReadTasks(const std::filesystem::path& path, size_t limit = 0);
absl::StatusOr<std::vector<proto::Task>> ParseTasks(std::string_view text, std::string_view source_name,
                                                    size_t limit = 0, const std::filesystem::path& folder = {});

}  // namespace baton
