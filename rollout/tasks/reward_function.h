// Rows that a Python function scores, as verl's are. docs/verl.md describes both.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "proto/task.pb.h"

namespace baton {

// Copies the Python file at `path`, and `others`: files and folders, relative to its folder. The function is not run.
absl::StatusOr<proto::RewardFunction> ReadRewardFunction(const std::filesystem::path& path, std::string_view name,
                                                         std::span<const std::string> others);

// Gives `row` the verifier that calls its data set's function. `label_key` may be empty.
absl::StatusOr<Json> ToRewardedRow(Json row, const std::string& label_key);

}  // namespace baton
