// What the clients of a sandbox service may ask for.
#pragma once

#include <cstdint>
#include <memory>

#include "sandbox/platform.h"

namespace baton::sandbox {

// 0 means no limit.
struct Quota {
  int max_sandboxes = 0;
  int64_t max_memory_bytes = 0;  // Of one sandbox. More is refused, and the default is lowered to it.
};

// It also refuses an image or layer that is a folder, through which a client could read the host. It must outlive the
// sandboxes that it admits.
std::shared_ptr<Gate> NewGate(const Quota& quota);

}  // namespace baton::sandbox
