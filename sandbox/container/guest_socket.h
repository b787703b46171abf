// The Unix socket on which a guest listens for later nodes. Its path is the host's and its network namespace is the
// node's, so nothing in the sandbox can name it or list it.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/unique_fd.h"

namespace baton::container {

// A socket to hand to a guest. It listens already, so it cannot be made to connect to anything of the host's.
absl::StatusOr<UniqueFd> ListenForGuest(const std::filesystem::path& socket);

// Never blocks. Invalid if the guest has ended.
absl::StatusOr<UniqueFd> ConnectToGuest(const std::filesystem::path& socket);

// Has a guest act on its lease, and waits until it has, or has ended, or until `deadline` of MonotonicNow.
absl::Status Nudge(const std::filesystem::path& socket, absl::Time deadline = absl::InfinitePast());

}  // namespace baton::container
