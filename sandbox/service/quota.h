// What the clients of a sandbox service may ask for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "sandbox/platform.h"

namespace baton::sandbox {

// 0 means no limit.
struct Quota {
  int max_sandboxes = 0;
  int64_t max_memory_bytes = 0;  // Of one sandbox. More is refused, and the default is lowered to it.
  int64_t max_disk_bytes = 0;    // The same.
  std::string backend;           // For those who name none. Empty: "container".
  std::filesystem::path disks;   // The folder of those that machines may boot. Empty: none.
};

// It also refuses an image or layer that is a folder, through which a client could read the host, and takes only the
// last part of a disk's path. It must outlive the
// sandboxes that it admits.
std::shared_ptr<Gate> NewGate(const Quota& quota);

}  // namespace baton::sandbox
