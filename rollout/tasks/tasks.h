// Reading task files. docs/tasks.md describes the format and its limits.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace baton {

// What a job says about all the rows of a data set.
struct RowLayout {
  Json defaults = Json::object();  // From ReadTaskDefaults.
  std::string prompt_key = "prompt";
  std::string label_key;                   // Empty: the ground truth is where verl has it.
  std::optional<int32_t> reward_function;  // For rows with no verifier of their own.
};

// A file with one object of task fields. Relative paths of images and layers start at its folder.
absl::StatusOr<Json> ReadTaskDefaults(const std::filesystem::path& path);

// The first `limit` tasks, or all of them for 0; never none. Rows shaped like HumanEval and MBPP become ordinary
// tasks. Every failure is InvalidArgument and names the source, the line, the field and the cause. Relative
// paths of images start at the file's folder, or at `folder`.
absl::StatusOr<std::vector<proto::Task>> ReadTasks(const std::filesystem::path& path, size_t limit = 0,
                                                   const RowLayout& layout = {});
absl::StatusOr<std::vector<proto::Task>> ParseTasks(std::string_view text, std::string_view source_name,
                                                    size_t limit = 0, const std::filesystem::path& folder = {},
                                                    const RowLayout& layout = {});

}  // namespace baton
