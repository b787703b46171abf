#include "audit/judge/chat_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "absl/log/check.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::audit {
namespace {

constexpr int kChatAttempts = 4;
constexpr absl::Duration kFirstBackOff = absl::Milliseconds(500);
constexpr absl::Duration kLongestBackOff = absl::Seconds(60);
constexpr long kConnectSeconds = 10;
constexpr long kReplySeconds = 300;
constexpr size_t kMaxReplyBytes = 4 << 20;

struct HttpReply {
  bool WorthRetrying() const {
    return result == CURLE_GOT_NOTHING || result == CURLE_RECV_ERROR || result == CURLE_SEND_ERROR ||
           result == CURLE_PARTIAL_FILE || status == 408 || status == 429 || status >= 500;
  }

  CURLcode result = CURLE_OK;
  long status = 0;
  curl_off_t retry_after_seconds = 0;
  std::string body;
};

std::string ChatRoute(std::string_view url) {
  constexpr std::string_view kRoute = "/chat/completions";
  const size_t query = std::min(url.find('?'), url.size());
  const std::string_view base = absl::StripSuffix(absl::StripSuffix(url.substr(0, query), "/"), kRoute);
  const size_t scheme = base.find("://");
  const bool has_path = base.find('/', scheme == std::string_view::npos ? 0 : scheme + 3) != std::string_view::npos;
  const bool has_route = absl::StrContains(url.substr(0, query), kRoute);
  return absl::StrCat(base, has_path || has_route ? "" : "/v1", kRoute, url.substr(query));
}

size_t KeepReplyBytes(char* data, size_t /*one*/, size_t count, void* body) {
  return static_cast<std::string*>(body)->append(data, count).size() <= kMaxReplyBytes ? count : CURL_WRITEFUNC_ERROR;
}

HttpReply PostJson(const JudgeOptions& endpoint, const std::string& body) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  CHECK(started == CURLE_OK && curl != nullptr);
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(curl.get(), option, value); };
  HttpReply reply;
  set(CURLOPT_URL, ChatRoute(endpoint.url).c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_USERAGENT, "baton");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  set(CURLOPT_TIMEOUT, kReplySeconds);
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_POSTFIELDS, body.c_str());
  set(CURLOPT_WRITEFUNCTION, &KeepReplyBytes);
  set(CURLOPT_WRITEDATA, &reply.body);
  if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != '\0') set(CURLOPT_CAINFO, file);
  if (!endpoint.api_key.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, endpoint.api_key.c_str());
  }
  reply.result = curl_easy_perform(curl.get());
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &reply.status);
  curl_easy_getinfo(curl.get(), CURLINFO_RETRY_AFTER, &reply.retry_after_seconds);
  return reply;
}

HttpReply PostWithRetries(const JudgeOptions& endpoint, const Json& request) {
  const std::string body = DumpJson(request);
  absl::Duration back_off = kFirstBackOff;
  for (int attempt = 1;; ++attempt, back_off *= 2) {
    HttpReply reply = PostJson(endpoint, body);
    if (!reply.WorthRetrying() || attempt == kChatAttempts) return reply;
    absl::SleepFor(std::clamp(absl::Seconds(reply.retry_after_seconds), back_off, kLongestBackOff));
  }
}

// Empty if there is no string there.
std::string StringAt(const Json& json, const char* pointer) {
  const Json::json_pointer place(pointer);
  return json.contains(place) && json[place].is_string() ? json[place].get<std::string>() : "";
}

}  // namespace

absl::StatusOr<std::string> CompleteChat(const JudgeOptions& endpoint, std::string_view system, std::string_view user) {
  Json request = {{"model", endpoint.model},
                  {"messages", {{{"role", "system"}, {"content", system}}, {{"role", "user"}, {"content", user}}}},
                  {"temperature", 0}};
  HttpReply reply = PostWithRetries(endpoint, request);
  // Some reasoning models take no temperature but their own.
  if (reply.status == 400 && absl::StrContains(reply.body, "temperature")) {
    request.erase("temperature");
    reply = PostWithRetries(endpoint, request);
  }
  if (reply.result == CURLE_WRITE_ERROR) return absl::DataLossError("its reply is too long");
  if (reply.result != CURLE_OK) return absl::UnavailableError(curl_easy_strerror(reply.result));
  // The body of a refusal is left out, since it often quotes a part of the key.
  if (reply.status == 401 || reply.status == 403) {
    return absl::PermissionDeniedError(absl::StrCat("HTTP ", reply.status, "; check $BATON_JUDGE_API_KEY"));
  }
  const Json body = ParseJson(reply.body).value_or(Json());
  if (reply.status != 200) {
    std::string cause;
    for (const char* pointer : {"/error/message", "/error", "/message", "/detail"}) {
      if (cause.empty()) cause = StringAt(body, pointer);
    }
    return absl::UnavailableError(absl::StrCat("HTTP ", reply.status, cause.empty() ? "" : ": ", cause));
  }
  std::string content = StringAt(body, "/choices/0/message/content");
  if (content.empty()) return absl::DataLossError("its reply is no chat completion with text");
  return content;
}

}  // namespace baton::audit
