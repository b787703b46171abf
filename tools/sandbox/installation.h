// Where this installation keeps what sandboxes are made from.
#pragma once

#include <filesystem>
#include <utility>

#include "base/layout.h"
#include "base/status.h"
#include "sandbox/sandbox.h"
#include "tools/sandbox/base_image_name.h"

namespace baton::sandbox {

inline std::filesystem::path GuestProgram() { return SiblingProgram("baton-guest"); }

inline std::filesystem::path BaseImageFolder() { return CacheFolder() / "images" / kBaseImageName; }

// For sandboxes that this process runs itself, and whose files are not recorded. See container::Host::Open.
inline absl::StatusOr<Platform> OpenLocalPlatform() {
  ASSIGN_OR_RETURN(auto host, container::Host::Open(GuestProgram(), {}));
  return Platform{std::move(host), BaseImageFolder(), BlobStore({})};
}

}  // namespace baton::sandbox
