// A sandbox's only way out. The node makes each connection on its behalf.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "proto/sandbox.pb.h"

namespace baton::network {

// One sandbox's. Destruction closes its connections. Thread-safe.
class Link {
 public:
  virtual ~Link() = default;

  // `rules` have passed egress::CheckRule, and hold by the time this returns. Connections that they do not allow are
  // closed.
  virtual absl::Status SetRules(const proto::Network& rules) = 0;

  // Brings the guest's list of refused connections into line with what the relay did since the last call.
  virtual void Amend(proto::Evidence& evidence) = 0;
};

// Opens a new non-blocking connection to the guest, which hands its first frame to guest::AnswerRelay at once, even
// during a command or a pause. Invalid if the guest has ended. It may be called from any thread.
using GuestDialler = std::function<absl::StatusOr<UniqueFd>()>;

// It costs nothing until the first link is opened, and must outlive them all. Thread-safe.
class Relay {
 public:
  static std::unique_ptr<Relay> Create();

  virtual ~Relay() = default;

  // For a new sandbox, or one that has been adopted from a node that died. It waits a few seconds at most for
  // the guest, whose container was started `with_network`.
  virtual absl::StatusOr<std::unique_ptr<Link>> Open(const proto::Network& rules, GuestDialler dial) = 0;
};

}  // namespace baton::network
