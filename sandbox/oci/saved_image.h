// Images on disk: OCI layouts and what `docker save` writes, as folders or archives.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "sandbox/oci/manifest.h"
#include "sandbox/oci/streams.h"

namespace baton::oci {

struct Choice {
  std::string platform;
  std::string name;  // Picks one of several images.
};

// Empty if it holds ordinary files instead.
absl::StatusOr<std::optional<ForeignImage>> ReadSavedFolder(const std::filesystem::path& folder, const Choice& choice);

// The same. `spool` must outlive the result.
absl::StatusOr<std::optional<ForeignImage>> ReadSavedArchive(const FilePart& tar, Spool& spool, const Choice& choice);

}  // namespace baton::oci
