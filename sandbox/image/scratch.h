// The folder on a local disk that a user's Baton processes share.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace baton::image {

// The scratch folder's child under which a node mounts everything, in its own mount namespace.
inline constexpr char kMountsFolder[] = "mounts";

// An environment variable, or nothing.
std::string Setting(const char* name);

// Creates it if need be. Only this user can enter it. It is new after each boot, so nothing in it needs syncing.
absl::StatusOr<std::filesystem::path> OpenScratch();

// A file there that has no name.
absl::StatusOr<UniqueFd> CreateScratchFile();

// Empty if the folder cannot be read.
std::vector<std::string> NamesIn(const std::filesystem::path& folder);

// Whatever its modes are, and as far as it can.
void RemoveTree(const std::filesystem::path& path);

}  // namespace baton::image
