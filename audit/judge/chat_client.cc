#include "audit/judge/chat_client.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "api/endpoint.h"
#include "base/http/client.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::audit {
namespace {

constexpr int kChatAttempts = 4;
constexpr absl::Duration kFirstBackOff = absl::Milliseconds(500);
constexpr absl::Duration kLongestBackOff = absl::Seconds(60);
constexpr size_t kMaxReplyBytes = 4 << 20;

bool WorthRetrying(const absl::StatusOr<http::Reply>& reply) {
  if (!reply.ok()) return absl::IsAborted(reply.status());
  return reply->status == 408 || reply->status == 429 || reply->status >= 500;
}

absl::StatusOr<http::Reply> PostWithRetries(const JudgeOptions& endpoint, const Json& request) {
  const http::Call call = {.url = api::ChatRoute(endpoint.url),
                           .json = DumpJson(request),
                           .bearer = endpoint.api_key,
                           .max_bytes = kMaxReplyBytes};
  absl::Duration back_off = kFirstBackOff;
  for (int attempt = 1;; ++attempt, back_off *= 2) {
    absl::StatusOr<http::Reply> reply = http::Fetch(call);
    if (absl::IsOutOfRange(reply.status())) return absl::DataLossError(reply.status().message());
    if (!WorthRetrying(reply) || attempt == kChatAttempts) {
      return reply.ok() ? reply : absl::UnavailableError(reply.status().message());
    }
    absl::SleepFor(std::clamp(reply.ok() ? reply->retry_after : back_off, back_off, kLongestBackOff));
  }
}

}  // namespace

absl::StatusOr<std::string> CompleteChat(const JudgeOptions& endpoint, std::string_view system, std::string_view user) {
  Json request = {{"model", endpoint.model},
                  {"messages", {{{"role", "system"}, {"content", system}}, {{"role", "user"}, {"content", user}}}},
                  {"temperature", 0}};
  ASSIGN_OR_RETURN(http::Reply reply, PostWithRetries(endpoint, request));
  // Some reasoning models take no temperature but their own.
  if (reply.status == 400 && absl::StrContains(reply.body, "temperature")) {
    request.erase("temperature");
    ASSIGN_OR_RETURN(reply, PostWithRetries(endpoint, request));
  }
  // The body of a refusal is left out, since it often quotes a part of the key.
  if (reply.status == 401 || reply.status == 403) {
    return absl::PermissionDeniedError(absl::StrCat("HTTP ", reply.status, "; check $BATON_JUDGE_API_KEY"));
  }
  const Json body = ParseJson(reply.body).value_or(Json());
  if (reply.status != 200) {
    const std::string cause = api::ErrorMessageIn(body);
    return absl::UnavailableError(absl::StrCat("HTTP ", reply.status, cause.empty() ? "" : ": ", cause));
  }
  std::string content = api::StringAt(body, "/choices/0/message/content");
  if (content.empty()) return absl::DataLossError("its reply is no chat completion with text");
  return content;
}

}  // namespace baton::audit
