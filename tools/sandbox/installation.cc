#include "tools/sandbox/installation.h"

#include <utility>

#include "base/layout.h"
#include "base/status.h"
#include "sandbox/sandbox.h"
#include "tools/sandbox/base_image_name.h"

namespace baton::sandbox {

std::filesystem::path GuestProgram() { return SiblingProgram("baton-guest"); }

std::filesystem::path BaseImageFolder() { return CacheFolder() / "images" / kBaseImageName; }

absl::StatusOr<Platform> OpenLocalPlatform() {
  ASSIGN_OR_RETURN(auto host, container::Host::Open(GuestProgram(), {}));
  return Platform{std::move(host), BaseImageFolder(), BlobStore({})};
}

}  // namespace baton::sandbox
