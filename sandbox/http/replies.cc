#include "sandbox/http/replies.h"

#include "absl/strings/str_cat.h"

namespace baton::sandbox::http {

int HttpCode(const absl::Status& error) {
  using enum absl::StatusCode;
  static const std::map<absl::StatusCode, int> kCodes = {
      {kInvalidArgument, 400},   {kUnauthenticated, 401}, {kPermissionDenied, 403},   {kNotFound, 404},
      {kAlreadyExists, 409},     {kAborted, 409},         {kFailedPrecondition, 409}, {kOutOfRange, 413},
      {kResourceExhausted, 429}, {kUnimplemented, 501},   {kUnavailable, 503},        {kCancelled, 503},
      {kDeadlineExceeded, 504}};
  const auto code = kCodes.find(error.code());
  return code == kCodes.end() ? 500 : code->second;
}

Response JsonResponse(const Json& json, int code) {
  return {.status = code, .content_type = "application/json", .body = DumpJson(json)};
}

Json ErrorJson(const absl::Status& error) { return {{"code", HttpCode(error)}, {"message", error.message()}}; }

Response ErrorResponse(const absl::Status& error) { return JsonResponse(ErrorJson(error), HttpCode(error)); }

Response ErrorResponse(int code, std::string_view message) {
  return JsonResponse({{"code", code}, {"message", message}}, code);
}

absl::Status NoSuchRoute(const Request& request) {
  return absl::NotFoundError(absl::StrCat("there is no route ", request.method, " ", request.path.substr(0, 200)));
}

std::string TimeText(absl::Time time) { return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone()); }

}  // namespace baton::sandbox::http
