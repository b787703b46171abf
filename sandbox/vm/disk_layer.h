// A machine's writable layer, as the host reads it from the data disk. The machine has no say in it beyond that disk.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "sandbox/image/draft.h"
#include "sandbox/layer_folder.h"

namespace baton::vm {

std::unique_ptr<sandbox::LayerFolder> OpenDiskLayer(UniqueFd disk);

// InvalidArgument beyond `max_bytes`, or another limit of layers.
absl::StatusOr<image::Draft> DraftDiskLayer(UniqueFd disk, int64_t max_bytes);

}  // namespace baton::vm
