// Results and errors as HTTP responses.
#pragma once

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/json.h"
#include "sandbox/http/message.h"

namespace baton::sandbox::http {

using Reply = absl::StatusOr<Response>;

// OutOfRange stands for a body that is too large.
int HttpCode(const absl::Status& error);

Response JsonResponse(const Json& json, int code = 200);

// {"code": 404, "message": "..."}
Json ErrorJson(const absl::Status& error);
Response ErrorResponse(const absl::Status& error);
Response ErrorResponse(int code, std::string_view message);

absl::Status NoSuchRoute(const Request& request);

// RFC 3339, in UTC.
std::string TimeText(absl::Time time);

}  // namespace baton::sandbox::http
