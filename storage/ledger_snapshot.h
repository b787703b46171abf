// A copy of a ledger that is being written, taken without its writer's help.
#pragma once

#include <filesystem>

#include "absl/status/status.h"

namespace baton {

// Replaces `copy` with a ledger that has every commit made before the call, and perhaps later ones. Only the logs are
// copied; the tables are pinned. It is not synced, and must only be read.
absl::Status SnapshotLedger(const std::filesystem::path& ledger, const std::filesystem::path& copy);

// Gives a file that never changes a second name, so that it outlasts the first. Where there are no hard links, `pin` is
// a symbolic one, and does not. Creates parent folders, and keeps a pin that exists. NotFound if the file is gone.
absl::Status PinFile(const std::filesystem::path& file, const std::filesystem::path& pin);

}  // namespace baton
