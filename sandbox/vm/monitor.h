#pragma once

#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json.h"
#include "base/unique_fd.h"
#include "sandbox/guest/wire.h"

namespace baton::vm {

// Gives up once `patience` has passed, in all.
wire::Channel::Waiter Within(absl::Duration patience);

// A connection to QEMU's machine protocol, QMP. A machine may have taken QEMU over, so replies are bounded in size and
// time. Not thread-safe.
class Monitor {
 public:
  // `socket` does not block.
  explicit Monitor(UniqueFd socket) : socket_(std::move(socket)) {}

  // `fd` goes with the command, unless it is -1. Unavailable if QEMU has ended or is stuck, and Internal if it refuses.
  absl::StatusOr<Json> Call(const std::string& command, Json arguments = Json::object(), int fd = -1);

 private:
  absl::StatusOr<Json> Exchange(const std::string& command, Json arguments, int fd);

  UniqueFd socket_;
  std::string input_;
  bool has_greeted_ = false;
};

}  // namespace baton::vm
