// A machine's devices, as its init finds them. Drivers take their time, so each call waits a minute before it throws.
#pragma once

#include <string>

#include "base/unique_fd.h"

namespace baton::vm {

// For PID 1 of our own initrd: mounts /proc, /sys and /dev, and loads the drivers.
void StartDrivers();

UniqueFd OpenPort();

// Each returns a path under /dev.
std::string FindDisk(const std::string& serial);
std::string FindPersistentMemory(int index);

}  // namespace baton::vm
