#pragma once

#include "absl/status/statusor.h"
#include "sandbox/image/draft.h"
#include "sandbox/image/store.h"

namespace baton::image {

// Lists a hostile folder, which must stay open while the draft is read. No link is followed, even if one is swapped in
// meanwhile.
absl::StatusOr<Draft> ReadFolder(int folder, const FolderOptions& options);

}  // namespace baton::image
