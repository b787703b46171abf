// Where this installation keeps what sandboxes are made from.
#pragma once

#include "sandbox/platform.h"

namespace baton::sandbox {

// As they are, these suit sandboxes that this process runs itself, and whose files are not recorded.
PlatformOptions InstalledPlatform();

}  // namespace baton::sandbox
