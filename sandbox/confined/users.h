// User ids that nothing else on this machine has. See seat_user.h for how a seat uses its pair.
#pragma once

#include <sys/types.h>

#include <cstdint>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"

namespace baton::confined {

struct IdRange {
  int64_t first = 0;
  int64_t count = 0;
};

// PermissionDenied if our user namespace has too few users.
absl::StatusOr<IdRange> FindIdRange();

// No other Baton takes the user while a copy of the lock is open, whatever its scratch folder.
struct User {
  uid_t id = 0;
  UniqueFd lock;
};

// One without an account or a process. It is drawn at random, since the kernel counts a user's processes across all the
// containers of a host.
absl::StatusOr<User> ClaimUser(const IdRange& range);

// Invalid if it is taken.
UniqueFd LockUser(uid_t id);

// For a locked user whose warden was killed. Returns once they have ended.
absl::Status EndProcessesOf(uid_t id);

}  // namespace baton::confined
