// One HTTP request to a server that the user has named.
#pragma once

#include <cstddef>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/http/message.h"

namespace baton::http {

struct Call {
  std::string url;
  std::optional<std::string> json;  // With it the method is POST, and otherwise GET.
  std::string bearer;               // Empty: none.
  absl::Duration longest_silence = absl::Minutes(5);
  size_t max_bytes = 64 << 20;  // Of a body that is kept.
  Sink stream;                  // If set, it takes a body of status 200 as that arrives.
  std::stop_token stop;
};

struct Reply {
  int status = 0;
  std::string body;
  absl::Duration retry_after;
};

// Follows no redirect. Any status is a reply. The errors are those of `call.stream`, and:
//   Unavailable: no connection was made.
//   Aborted: the connection broke.
//   DeadlineExceeded: the server was silent for too long.
//   OutOfRange: the body is too long.
//   Cancelled: by `call.stop`.
absl::StatusOr<Reply> Fetch(const Call& call);

}  // namespace baton::http
