#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "sandbox/image/draft.h"
#include "sandbox/image/store.h"

namespace baton::image {

// Reads a hostile tar file, as Store::AddArchive describes. No path of the archive is ever opened: the files' content
// goes to `spool`, an empty file that must outlive the draft.
absl::StatusOr<Draft> ReadArchive(const ByteSource& source, int spool, int64_t max_bytes = kMaxLayerBytes);

}  // namespace baton::image
