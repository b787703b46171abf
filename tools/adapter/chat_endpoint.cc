// Any OpenAI-compatible chat endpoint. It has no weights to load, and gives text instead of tokens.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <limits>
#include <mutex>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "api/endpoint.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/status.h"
#include "tools/adapter/server.h"

namespace baton {
namespace {

constexpr absl::Duration kFirstBackOff = absl::Milliseconds(500);
constexpr absl::Duration kLongestBackOff = absl::Seconds(60);
constexpr absl::Duration kLongestRetryAfter = absl::Minutes(10);

// Bounds the requests under way, and spaces their starts. Thread-safe.
class Throttle {
 public:
  void SetLimits(const proto::ServerSpec& spec) {
    free_ = spec.max_requests();
    if (spec.requests_per_minute() > 0) gap_ = absl::Minutes(1) / spec.requests_per_minute();
  }

  // Both return false if they are stopped.
  bool Enter(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait(lock, stop, [&] { return free_ > 0; })) return false;
    --free_;
    return true;
  }

  bool AwaitTurn(absl::Time not_before, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (!stop.stop_requested()) {
      const absl::Duration left = std::max(not_before, next_start_) - MonotonicNow();
      if (left <= absl::ZeroDuration()) {
        next_start_ = MonotonicNow() + gap_;
        return true;
      }
      changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(std::min(left, absl::Hours(1))), [] { return false; });
    }
    return false;
  }

  void Leave() {
    const std::scoped_lock lock(mutex_);
    ++free_;
    changed_.notify_all();
  }

  void HoldAllUntil(absl::Time time) {
    const std::scoped_lock lock(mutex_);
    next_start_ = std::max(next_start_, time);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  int free_ = 0;
  absl::Duration gap_;
  absl::Time next_start_ = absl::InfinitePast();
};

bool Mentions(const http::Reply& reply, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](auto phrase) { return absl::StrContainsIgnoreCase(reply.body, phrase); });
}

// There is no common code for it.
bool SaysContextIsFull(const http::Reply& reply) {
  return (reply.status == 400 || reply.status == 413 || reply.status == 422) &&
         Mentions(reply, {"context_length_exceeded", "context length", "context window", "context size",
                          "maximum model length", "prompt is too long", "the context holds"});
}

// Some servers count the limit as part of the conversation. False if it is too small to be the cause.
bool HalveLimit(Json& body) {
  constexpr int64_t kLeastLimit = 16;
  const auto limit = body.find(body.contains("max_tokens") ? "max_tokens" : "max_completion_tokens");
  if (limit == body.end() || !limit->is_number_integer() || limit->get<int64_t>() <= kLeastLimit) return false;
  *limit = std::max(limit->get<int64_t>() / 2, kLeastLimit);
  return true;
}

int32_t CountAt(const Json& body, const char* pointer) {
  const Json& count = api::ValueAt(body, pointer);
  return count.is_number_unsigned() ? std::min<uint64_t>(count.get<uint64_t>(), std::numeric_limits<int32_t>::max())
                                    : 0;
}

class ChatEndpoint final : public Server {
 public:
  explicit ChatEndpoint(Link link) : link_(std::move(link)), route_(api::ChatRoute(link_.url)) {}

  // Any reply will do: there is no route that every endpoint has.
  absl::Status Probe() override { return http::Fetch({.url = route_, .longest_silence = link_.timeout}).status(); }

  absl::Status Prepare(const proto::WorkerSpec& spec) override {
    max_retries_ = spec.server().max_retries();
    throttle_.SetLimits(spec.server());
    return absl::OkStatus();
  }

  absl::Status Load(const std::filesystem::path& /*folder*/) override { return absl::OkStatus(); }

  absl::Status Generate(const proto::GenerateRequest& request, const std::stop_token& stop, const Emit& emit) override {
    ASSIGN_OR_RETURN(const Json body, ParseJson(request.chat_json()));
    if (!throttle_.Enter(stop)) return absl::CancelledError();
    const absl::Cleanup leave = [&] { throttle_.Leave(); };
    absl::Time not_before = absl::InfinitePast();
    absl::Duration back_off = kFirstBackOff;
    for (int retries = 0;; ++retries, back_off = std::min(2 * back_off, kLongestBackOff)) {
      absl::StatusOr<http::Reply> reply = Post(body, not_before, stop);
      if (absl::IsCancelled(reply.status())) return reply.status();
      proto::GenerateChunk chunk;
      if (reply.ok() && Read(*reply, *chunk.mutable_chat())) {
        has_answered_ = true;
        emit(std::move(chunk));
        return absl::OkStatus();
      }
      if (reply.ok()) RETURN_IF_ERROR(CheckWorthRetrying(*reply, body));
      if (retries >= max_retries_) return GiveUp(reply);
      const absl::Duration asked = reply.ok() ? std::min(reply->retry_after, kLongestRetryAfter) : absl::ZeroDuration();
      if (reply.ok() && reply->status == 429) throttle_.HoldAllUntil(MonotonicNow() + std::max(asked, back_off));
      not_before = MonotonicNow() + std::max(asked, back_off * (1 + RandomUnit(request.id(), retries) / 2));
    }
  }

 private:
  // OpenAI's newer models take only the new name for the limit, and many other servers only the old one.
  absl::StatusOr<http::Reply> Post(Json body, absl::Time not_before, const std::stop_token& stop) {
    while (throttle_.AwaitTurn(not_before, stop)) {
      if (wants_new_name_ && body.contains("max_tokens")) {
        Json limit = body["max_tokens"];
        body.erase("max_tokens");
        body.emplace("max_completion_tokens", std::move(limit));
      }
      absl::StatusOr<http::Reply> reply = http::Fetch(
          {.url = route_, .json = DumpJson(body), .bearer = link_.key, .longest_silence = link_.timeout, .stop = stop});
      if (reply.ok() && SaysContextIsFull(*reply) && HalveLimit(body)) continue;
      const bool names_it = reply.ok() && reply->status == 400 && Mentions(*reply, {"max_completion_tokens"});
      if (!names_it || !body.contains("max_tokens") || SaysContextIsFull(*reply)) return reply;
      wants_new_name_ = true;
    }
    return absl::CancelledError();
  }

  static bool Read(const http::Reply& reply, proto::ChatReply& chat) {
    chat.set_context_full(SaysContextIsFull(reply));
    if (reply.status != 200) return chat.context_full();
    const Json body = ParseJson(reply.body).value_or(Json());
    const Json& message = api::ValueAt(body, "/choices/0/message");
    const std::string finish = api::StringAt(body, "/choices/0/finish_reason");
    if (!message.is_object() || finish == "error" || finish == "abort") return false;
    chat.set_message_json(DumpJson(message));
    chat.set_prompt_tokens(CountAt(body, "/usage/prompt_tokens"));
    chat.set_completion_tokens(CountAt(body, "/usage/completion_tokens"));
    chat.set_cut_short(finish == "length");
    return true;
  }

  // What would go wrong with every request stops the job, which can be resumed, instead of failing each rollout.
  absl::Status CheckWorthRetrying(const http::Reply& reply, const Json& request) const {
    const int status = reply.status;
    if (status == 401 || (status == 403 && !has_answered_)) return link_.KeyRefused(status);
    if (status == 402 || (status == 429 && Mentions(reply, {"insufficient_quota"}))) {
      return BadInput(link_.Describe(reply));
    }
    if (status == 200 || status == 408 || status == 409 || status == 429 || status >= 500) return absl::OkStatus();
    if (status == 404 || status == 405 || status < 400) {
      return BadInput(link_.Describe(reply), "; check endpoint.url and endpoint.model");
    }
    const std::string field = api::StringAt(ParseJson(reply.body).value_or(Json()), "/error/param");
    if (!has_answered_ && field != "messages" && request.contains(field)) {
      return BadInput(link_.Describe(reply), "; endpoint.extra_body can change or remove \"", field, "\"");
    }
    return absl::InternalError(link_.Describe(reply));
  }

  // An outage is not blamed on the rollouts that happened to meet it.
  absl::Status GiveUp(const absl::StatusOr<http::Reply>& reply) const {
    const bool is_down = reply.ok() ? reply->status == 429 || reply->status == 502 || reply->status == 503
                                    : absl::IsUnavailable(reply.status());
    std::string cause = reply.ok() ? link_.Describe(*reply) : std::string(reply.status().message());
    if (reply.ok() && reply->status == 200) cause = "no chat completion in " + cause;
    return {is_down ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
            absl::StrCat(cause, " (after ", max_retries_, " retries)")};
  }

  const Link link_;
  const std::string route_;
  int max_retries_ = 0;
  Throttle throttle_;
  std::atomic<bool> has_answered_ = false;
  std::atomic<bool> wants_new_name_ = false;
};

}  // namespace

std::unique_ptr<Server> NewChatEndpoint(Link link) { return std::make_unique<ChatEndpoint>(std::move(link)); }

}  // namespace baton
