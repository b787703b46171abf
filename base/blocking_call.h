// gRPC calls to a server that may be restarting.
#pragma once

#include <grpcpp/client_context.h>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "base/rpc.h"

namespace baton {

// The server went away, and may or may not have acted.
inline bool IsUnanswered(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

// Sends `request`, which must be safe to repeat, until it is answered or `patience` runs out.
template <typename Stub, typename Request, typename Reply>
absl::StatusOr<Reply> CallAndWait(Stub& stub,
                                  grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                                  const Request& request, absl::Duration patience) {
  for (const absl::Time deadline = absl::Now() + patience;; absl::SleepFor(absl::Milliseconds(10))) {
    grpc::ClientContext context;
    context.set_wait_for_ready(true);
    context.set_deadline(absl::ToChronoTime(deadline));
    Reply reply;
    absl::Status status = FromGrpc((stub.*method)(&context, request, &reply));
    if (status.ok()) return reply;
    if (!IsUnanswered(status) || absl::Now() >= deadline) return status;
  }
}

}  // namespace baton
