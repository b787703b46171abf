#include "sandbox/http/connect_rpc.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/clock.h"
#include "sandbox/http/body.h"
#include "sandbox/http/session.h"

namespace baton::sandbox::http {
namespace {

constexpr int64_t kMaxMessageBytes = 64 << 20;
constexpr char kStreamType[] = "application/connect+json";
constexpr char kEndOfStream = 2;
constexpr size_t kEnvelopeBytes = 5;  // Flags, and a big-endian length.

std::string Enveloped(char flags, const Json& message) {
  const std::string text = DumpJson(message);
  std::string frame(1, flags);
  for (const int shift : {24, 16, 8, 0}) frame += static_cast<char>(text.size() >> shift);
  return frame + text;
}

absl::Status ReadMessages(const Request& request, int64_t max_bytes, const std::function<absl::Status(Json)>& take) {
  std::string held;
  RETURN_IF_ERROR(StreamBody(request, max_bytes, [&](std::string_view piece) {
    held += piece;
    while (held.size() >= kEnvelopeBytes) {
      if (held[0] != 0) return BadInput("a message's flags must be 0: compression is not supported");
      size_t size = 0;
      for (size_t i = 1; i < kEnvelopeBytes; ++i) size = size << 8 | static_cast<uint8_t>(held[i]);
      if (size > kMaxMessageBytes) return BadInput("a message is larger than ", kMaxMessageBytes >> 20, " MiB");
      if (held.size() < kEnvelopeBytes + size) break;
      absl::StatusOr<Json> message = ParseJsonObject(std::string_view(held).substr(kEnvelopeBytes, size));
      RETURN_IF_ERROR(message.ok() ? take(*std::move(message)) : message.status());
      held.erase(0, kEnvelopeBytes + size);
    }
    return absl::OkStatus();
  }));
  return held.empty() ? absl::OkStatus() : BadInput("the last message is cut short");
}

Json ConnectError(const absl::Status& error) {
  const std::string code = absl::AsciiStrToLower(absl::StatusCodeToString(error.code()));
  return {{"code", absl::IsCancelled(error) ? "canceled" : code}, {"message", error.message()}};
}

Response UnaryError(const absl::Status& error) {
  return JsonResponse(ConnectError(error), absl::IsFailedPrecondition(error) ? 400 : HttpCode(error));
}

std::string EndOfStream(const absl::Status& status) {
  return Enveloped(kEndOfStream, status.ok() ? Json::object() : Json{{"error", ConnectError(AsEnvdError(status))}});
}

Response WrongType(std::string_view wanted) {
  return ErrorResponse(415, absl::StrCat("Content-Type must be ", wanted));
}

absl::StatusOr<absl::Duration> DurationHeader(const Request& request, const std::string& name, absl::Duration unit,
                                              absl::Duration otherwise) {
  int64_t count = 0;
  if (request.headers.contains(name) && (!absl::SimpleAtoi(request.Header(name), &count) || count < 0)) {
    return BadInput("the header ", name, " must be a whole number");
  }
  return count == 0 ? otherwise : count * unit;
}

Reply BeginStream(const Request& request, std::function<absl::Status(const Fields&, Outbox&)> answer) {
  ASSIGN_OR_RETURN(const absl::Duration timeout,
                   DurationHeader(request, "connect-timeout-ms", absl::Milliseconds(1), absl::InfiniteDuration()));
  ASSIGN_OR_RETURN(const absl::Duration keep_alive,
                   DurationHeader(request, "keepalive-ping-interval", absl::Seconds(1), absl::Seconds(50)));
  std::optional<Json> message;
  RETURN_IF_ERROR(ReadMessages(request, kMaxMessageBytes, [&](Json next) {
    return std::exchange(message, std::move(next)) ? BadInput("this method takes one message") : absl::OkStatus();
  }));
  if (!message) return BadInput("the request has no message");
  return Response{
      .content_type = kStreamType,
      .stream = [timeout, keep_alive, message = *std::move(message), answer = std::move(answer)](const Sink& sink) {
        Outbox outbox(sink, timeout, keep_alive);
        return sink(EndOfStream(answer(Fields(message), outbox)));
      }};
}

}  // namespace

Outbox::Outbox(const Sink& sink, absl::Duration timeout, absl::Duration keep_alive)
    : sink_(sink), timeout_(timeout), keep_alive_(keep_alive), deadline_(MonotonicNow() + timeout) {}

absl::Status Outbox::Send(const Json& message) {
  if (MonotonicNow() >= deadline_) return absl::DeadlineExceededError("the call's timeout has passed");
  return sink_(Enveloped(0, message));
}

absl::Time Outbox::wake_time() const { return absl::Now() + std::min(keep_alive_, deadline_ - MonotonicNow()); }

Response AnswerUnary(const Request& request, const std::function<absl::StatusOr<Json>(const Fields&)>& answer) {
  if (MediaType(request) != "application/json") return WrongType("application/json");
  const absl::StatusOr<Json> message = ReadJsonObject(request, kMaxMessageBytes);
  const absl::StatusOr<Json> reply = message.ok() ? answer(Fields(*message)) : message.status();
  return reply.ok() ? JsonResponse(*reply) : UnaryError(AsEnvdError(reply.status()));
}

Response AnswerServerStream(const Request& request, std::function<absl::Status(const Fields&, Outbox&)> answer) {
  if (MediaType(request) != kStreamType) return WrongType(kStreamType);
  Reply reply = BeginStream(request, std::move(answer));
  return reply.ok() ? *std::move(reply) : UnaryError(reply.status());
}

Response AnswerClientStream(const Request& request, const std::function<absl::Status(const Fields&)>& take) {
  if (MediaType(request) != kStreamType) return WrongType(kStreamType);
  const absl::Status status = ReadMessages(request, INT64_MAX, [&](const Json& next) { return take(Fields(next)); });
  return {.content_type = kStreamType, .body = (status.ok() ? Enveloped(0, Json::object()) : "") + EndOfStream(status)};
}

}  // namespace baton::sandbox::http
