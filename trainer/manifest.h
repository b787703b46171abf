// The record of a checkpoint's format version and of its files' sizes and hashes.
#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace baton {

inline constexpr int kWholeCheckpointVersion = 1;
inline constexpr int kCheckpointVersion = 2;  // The trainer's state may be in shards.
inline constexpr char kManifestFile[] = "baton_checkpoint.json";

// Lists every file under `folder`, and syncs the list.
absl::Status WriteManifest(const std::filesystem::path& folder, int version = kWholeCheckpointVersion);

// Reads every listed file. DataLoss, naming the file, if it or the manifest is missing, changed or unreadable. BadInput
// if the format is newer. A lack of permission, descriptors or memory says nothing of the files, and keeps its own
// code.
absl::Status VerifyManifest(const std::filesystem::path& folder);

}  // namespace baton
