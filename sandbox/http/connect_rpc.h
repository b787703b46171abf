// The server's side of the Connect protocol (connectrpc.com/docs/protocol), with the JSON codec and no compression.
#pragma once

#include <functional>

#include "absl/time/time.h"
#include "sandbox/http/fields.h"
#include "sandbox/http/replies.h"

namespace baton::sandbox::http {

// A stream of replies.
class Outbox {
 public:
  Outbox(const Sink& sink, absl::Duration timeout, absl::Duration keep_alive);

  // DeadlineExceeded once the call's timeout has passed.
  absl::Status Send(const Json& message);

  // When to stop waiting for news, and Send a keep-alive.
  absl::Time wake_time() const;

  // The client's, or infinite.
  absl::Duration timeout() const { return timeout_; }

 private:
  const Sink& sink_;
  const absl::Duration timeout_;
  const absl::Duration keep_alive_;
  const absl::Time deadline_;
};

// Each reads the request, and turns errors, after AsEnvdError, into the protocol's.
Response AnswerUnary(const Request& request, const std::function<absl::StatusOr<Json>(const Fields&)>& answer);
// `answer` is called after this has returned.
Response AnswerServerStream(const Request& request, std::function<absl::Status(const Fields&, Outbox&)> answer);
// The reply is an empty message.
Response AnswerClientStream(const Request& request, const std::function<absl::Status(const Fields&)>& take);

}  // namespace baton::sandbox::http
