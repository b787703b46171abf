#include "tools/adapter/link.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "api/endpoint.h"
#include "base/status.h"
#include "base/text.h"

namespace baton {
namespace {

constexpr size_t kMaxEventBytes = 256 << 20;
constexpr size_t kMaxQuotedBytes = 500;

// Both engines write each event's data on one line.
class EventReader {
 public:
  explicit EventReader(const Link::OnEvent& on_event) : on_event_(on_event) {}

  absl::Status Take(std::string_view piece) {
    for (size_t end = 0; (end = piece.find('\n')) != std::string_view::npos; piece.remove_prefix(end + 1)) {
      RETURN_IF_ERROR(TakeLine(line_.append(piece.substr(0, end))));
      line_.clear();
    }
    if (line_.append(piece).size() > kMaxEventBytes) return absl::InternalError("an event is longer than 256 MiB");
    return absl::OkStatus();
  }

  bool done() const { return done_; }

 private:
  absl::Status TakeLine(std::string_view line) {
    if (!absl::ConsumePrefix(&line, "data:")) return absl::OkStatus();
    done_ = absl::StripAsciiWhitespace(line) == "[DONE]";
    if (done_) return absl::OkStatus();
    const absl::StatusOr<Json> event = ParseJson(line);
    return event.ok() ? on_event_(*event) : absl::InternalError("an event is not JSON");
  }

  const Link::OnEvent& on_event_;
  std::string line_;
  bool done_ = false;
};

http::Call CallTo(const Link& link, std::string_view route) {
  return {.url = absl::StrCat(absl::StripSuffix(absl::StripSuffix(link.url, "/"), "/v1"), route),
          .bearer = link.key,
          .longest_silence = link.timeout};
}

}  // namespace

absl::StatusOr<Json> Link::Ask(std::string_view route, const std::optional<Json>& body) const {
  http::Call call = CallTo(*this, route);
  if (body) call.json = DumpJson(*body);
  const absl::StatusOr<http::Reply> reply = http::Fetch(call);
  if (!reply.ok()) return absl::UnavailableError(absl::StrCat(route, ": ", reply.status().message()));
  if (reply->status == 401) return KeyRefused(reply->status);
  if (reply->status == 200) return ParseJson(reply->body).value_or(Json(reply->body));
  const std::string cause = absl::StrCat(route, ": ", Describe(*reply));
  return reply->status == 404 ? absl::NotFoundError(cause) : absl::UnavailableError(cause);
}

absl::Status Link::Expect(std::string_view route, const std::optional<Json>& body, const char* pointer,
                          const Json& expected) const {
  ASSIGN_OR_RETURN(const Json reply, Ask(route, body));
  if (api::ValueAt(reply, pointer) == expected) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(route, " should answer with ", DumpJson(expected), " at ", pointer,
                                             ", but answered ", Quote(DumpJson(reply))));
}

absl::Status Link::Stream(std::string_view route, const Json& body, const std::stop_token& stop,
                          const OnEvent& on_event) const {
  const OnEvent on_any_event = [&](const Json& event) {
    if (api::ValueAt(event, "/error").is_null()) return on_event(event);
    const Json& code = api::ValueAt(event, "/error/code");
    return GenerationError(code.is_number_integer() ? code.get<int64_t>() : 500, Quote(api::ErrorMessageIn(event)));
  };
  EventReader events(on_any_event);
  http::Call call = CallTo(*this, route);
  call.json = DumpJson(body);
  call.stop = stop;
  call.stream = [&](std::string_view piece) { return events.Take(piece); };
  const absl::StatusOr<http::Reply> reply = http::Fetch(call);
  // The request may just have been waiting behind others.
  if (absl::IsDeadlineExceeded(reply.status())) return absl::AbortedError(reply.status().message());
  RETURN_IF_ERROR(reply.status());
  if (reply->status == 401) return KeyRefused(reply->status);
  if (reply->status == 403) return BadInput(route, ": ", Describe(*reply));
  if (reply->status != 200) return GenerationError(reply->status, absl::StrCat(route, ": ", Describe(*reply)));
  return events.done() ? absl::OkStatus() : absl::AbortedError("the stream of events was cut short");
}

std::string Link::Describe(const http::Reply& reply) const {
  const absl::StatusOr<Json> body = ParseJson(reply.body);
  const std::string message = body.ok() ? api::ErrorMessageIn(*body) : "";
  const std::string cause = Quote(message.empty() ? reply.body : message);
  return absl::StrCat("HTTP ", reply.status, cause.empty() ? "" : ": ", cause);
}

std::string Link::Quote(std::string_view text) const {
  const std::string line = absl::StrReplaceAll(absl::StripAsciiWhitespace(text), {{key, "[the key]"}, {"\n", " "}});
  return ToValidUtf8(line.substr(0, kMaxQuotedBytes));
}

// The body of a refusal is left out, since it often quotes a part of the key.
absl::Status Link::KeyRefused(int status) const {
  if (key_variable.empty()) return BadInput("HTTP ", status, "; name a key with worker.key_variable");
  return BadInput("HTTP ", status, "; ", key.empty() ? "set" : "check the key in", " $", key_variable);
}

absl::Status GenerationError(int64_t status, std::string_view cause) {
  // 404 is also what a restarted engine says of a LoRA adapter.
  if (status == 404) return absl::UnavailableError(cause);
  const bool about_this_request = status >= 400 && status < 500 && status != 408 && status != 429;
  return about_this_request ? absl::InternalError(cause) : absl::AbortedError(cause);
}

}  // namespace baton
