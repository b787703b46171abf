// The files that a machine's commands see. Failures throw.
#pragma once

#include <string>

#include "base/unique_fd.h"
#include "sandbox/vm/link/protocol.h"

namespace baton::vm {

// Where init mounts what commands do not see by that name.
inline constexpr char kPrivateFolder[] = "/run/baton";

void MakeFolders(const std::string& path);

// Mounts the data disk as the writable layer: over the image's layers, or over /workspace of the user's system.
// Returns the disk's root.
UniqueFd MountLayers(const Boot& request);

// Makes the image the calling process's root, with /proc, /sys, /dev and the kernel's modules.
void EnterImage();

// The machine's boot id and /etc/machine-id, as a process sees them after ShowIdentity. `bytes` are 16.
void SetIdentity(const std::string& bytes);
void ShowIdentity();  // Call it before EnterImage.

}  // namespace baton::vm
