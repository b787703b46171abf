#include "tools/sandbox/installation.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "base/layout.h"
#include "tools/sandbox/base_image_name.h"

namespace baton::sandbox {

PlatformOptions InstalledPlatform() {
  PlatformOptions options{.guest_program = SiblingProgram("baton-guest"),
                          .base_image = CacheFolder() / "images" / kBaseImageName};
  const char* reserve = std::getenv("BATON_RESERVE_MB");
  if (uint32_t mebibytes = 0; reserve != nullptr && absl::SimpleAtoi(reserve, &mebibytes))
    options.reserve_bytes = int64_t{mebibytes} << 20;
  return options;
}

}  // namespace baton::sandbox
