#pragma once

#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace baton::container {

// As WriteFileAtomically, for state that need not survive a reboot: it syncs nothing. A killed process may leave
// PATH.new. Returns the file, open for appending.
absl::StatusOr<UniqueFd> ReplaceFile(const std::filesystem::path& path, std::string_view bytes);

}  // namespace baton::container
