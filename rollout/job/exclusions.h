// Lists of tasks to leave out of a data set. docs/prepare.md has their form.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

// The ids that the file lists for this data set, or for none in particular. Every failure is InvalidArgument.
absl::StatusOr<std::set<std::string>> ReadExclusions(const std::filesystem::path& path, std::string_view data_set);

}  // namespace baton
