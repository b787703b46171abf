#include "tools/serve/routes.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "api/anthropic.h"
#include "api/openai.h"
#include "base/exceptions.h"
#include "base/http/guard.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr size_t kMaxBodyBytes = 64 << 20;

// An order that the engine is working on.
class Generation {
 public:
  Generation(Order order, std::unique_ptr<Batcher::Ticket> ticket, size_t choices, std::stop_token abandoned)
      : order_(std::move(order)),
        ticket_(std::move(ticket)),
        readers_(choices, ReplyReader(order_.rules)),
        abandoned_(std::move(abandoned)) {}

  bool streams() const { return order_.stream != nullptr; }

  absl::StatusOr<std::string> AwaitBody() {
    RETURN_IF_ERROR(Read([](int) { return absl::OkStatus(); }));
    std::vector<api::Choice> choices;
    choices.reserve(readers_.size());
    for (ReplyReader& reader : readers_)
      choices.push_back({reader.TakePart(), reader.ending().value_or(api::Ending())});
    return order_.write_body(choices, SampledTokens());
  }

  absl::Status Stream(const http::Sink& send) {
    api::ReplyStream& stream = *order_.stream;
    RETURN_IF_ERROR(send(stream.Begin()));
    absl::Status status = Read([&](int choice) {
      std::string events = stream.Add(choice, readers_[choice].TakePart());
      if (const auto& ending = readers_[choice].ending()) events += stream.Finish(choice, *ending);
      return send(events);
    });
    ticket_.reset();
    if (absl::IsCancelled(status)) return status;
    return send(status.ok() ? stream.End(SampledTokens()) : stream.Fail(status.message()));
  }

 private:
  // Until every choice has ended.
  absl::Status Read(absl::FunctionRef<absl::Status(int choice)> on_news) {
    for (size_t open = readers_.size(); open > 0;) {
      const std::vector<proto::GenerateChunk> chunks = ticket_->Next(abandoned_);
      if (chunks.empty()) return absl::CancelledError("the client has gone");
      for (const proto::GenerateChunk& chunk : chunks) {
        ReplyReader& reader = readers_[chunk.request_id()];
        if (reader.ending()) continue;
        if (chunk.finish() == proto::GenerateChunk::FAILED) return absl::InternalError(chunk.error());
        for (int i = 0; i < chunk.sampled().tokens_size(); ++i) reader.Add(TokenAt(chunk, i));
        if (chunk.finish() != proto::GenerateChunk::NOT_FINISHED) reader.EndByLength();
        if (reader.ending()) {
          ticket_->Cancel(chunk.request_id());
          --open;
        }
        RETURN_IF_ERROR(on_news(static_cast<int>(chunk.request_id())));
      }
    }
    return absl::OkStatus();
  }

  api::SampledToken TokenAt(const proto::GenerateChunk& chunk, int index) const {
    const auto chance = [&](int32_t id, float logprob) {
      return api::TokenChance{id, std::string(order_.rules.format->tokenizer().Bytes(id)), logprob};
    };
    api::SampledToken token = {.chosen = chance(chunk.sampled().tokens(index), chunk.sampled().logprobs(index))};
    if (chunk.alternatives().empty()) return token;
    const proto::Alternatives& top = chunk.alternatives(index);
    for (int i = 0; i < top.tokens_size(); ++i) token.top.push_back(chance(top.tokens(i), top.logprobs(i)));
    return token;
  }

  int64_t SampledTokens() const {
    int64_t total = 0;
    for (const ReplyReader& reader : readers_) total += reader.sampled_tokens();
    return total;
  }

  const Order order_;
  std::unique_ptr<Batcher::Ticket> ticket_;
  std::vector<ReplyReader> readers_;  // One for each choice.
  const std::stop_token abandoned_;
};

http::Response JsonResponse(std::string body, int status = 200) {
  return {.status = status, .content_type = api::kJsonType, .body = std::move(body)};
}

int HttpStatusOf(const absl::Status& error) {
  if (absl::IsInvalidArgument(error) || absl::IsOutOfRange(error)) return 400;
  if (absl::IsUnauthenticated(error)) return 401;
  if (absl::IsPermissionDenied(error)) return 403;
  if (absl::IsNotFound(error)) return 404;
  if (absl::IsUnimplemented(error)) return 405;
  return absl::IsResourceExhausted(error) ? 429 : 500;
}

http::Response ErrorResponse(const http::Request& request, const absl::Status& error) {
  const int status = HttpStatusOf(error);
  if (request.path.starts_with("/v1/messages")) {
    return JsonResponse(api::anthropic::ErrorBody(status, error.message()), status);
  }
  const char* code = absl::IsOutOfRange(error) ? api::openai::kContextLengthCode : "";
  return JsonResponse(api::openai::ErrorBody(status, error.message(), code), status);
}

absl::StatusOr<std::string> ReadPostedBody(const http::Request& request) {
  if (request.method != "POST") return absl::UnimplementedError("this route takes POST");
  std::string body;
  RETURN_IF_ERROR(request.read_body([&](std::string_view piece) {
    return body.append(piece).size() <= kMaxBodyBytes ? absl::OkStatus() : BadInput("a request may have 64 MiB");
  }));
  return body;
}

class Routes {
 public:
  Routes(const ServedModel& model, Batcher& batcher, Admission admission)
      : model_(model), batcher_(batcher), admission_(std::move(admission)) {}

  http::Response operator()(const http::Request& request) const {
    absl::StatusOr<http::Response> response = CatchExceptions("the request", [&] { return Answer(request); });
    return response.ok() ? *std::move(response) : ErrorResponse(request, response.status());
  }

 private:
  absl::StatusOr<http::Response> Answer(const http::Request& request) const {
    const std::string& path = request.path;
    if (admission_.keys.empty()) RETURN_IF_ERROR(http::RefuseWebPages(request, admission_.host));
    if (path == "/health") return JsonResponse(DumpJson({{"sequences", batcher_.sequences()}}));
    RETURN_IF_ERROR(CheckKey(request));
    if (path == "/v1/chat/completions") return Generate(OrderChatCompletion, request);
    if (path == "/v1/completions") return Generate(OrderCompletion, request);
    if (path == "/v1/messages") return Generate(OrderMessage, request);
    if (path == "/v1/messages/count_tokens") {
      ASSIGN_OR_RETURN(const std::string body, ReadPostedBody(request));
      ASSIGN_OR_RETURN(const int64_t tokens, CountMessageTokens(model_, body));
      return JsonResponse(api::anthropic::TokenCountBody(tokens));
    }
    if (path == "/v1/models") return JsonResponse(models_);
    if (path == "/v1/models/" + model_.name) {
      ASSIGN_OR_RETURN(const Json list, ParseJson(models_));
      return JsonResponse(DumpJson(list.at("data").at(0)));
    }
    return absl::NotFoundError(
        "there is no such route; there are /v1/chat/completions, /v1/completions, /v1/messages and /v1/models");
  }

  absl::Status CheckKey(const http::Request& request) const {
    const std::string bearer = http::Authorization(request, "bearer ");
    const std::string header = request.Header("x-api-key");
    const auto is_given = [&](const std::string& key) {
      return http::SecretsAreEqual(key, bearer) || http::SecretsAreEqual(key, header);
    };
    if (admission_.keys.empty() || std::ranges::any_of(admission_.keys, is_given)) return absl::OkStatus();
    return absl::UnauthenticatedError(bearer.empty() && header.empty() ? "this server needs an API key"
                                                                       : "the API key is wrong");
  }

  absl::StatusOr<http::Response> Generate(absl::StatusOr<Order> (*read_order)(const ServedModel&, std::string_view),
                                          const http::Request& request) const {
    ASSIGN_OR_RETURN(const std::string body, ReadPostedBody(request));
    ASSIGN_OR_RETURN(Order order, read_order(model_, body));
    const size_t choices = order.requests.size();
    ASSIGN_OR_RETURN(std::unique_ptr<Batcher::Ticket> ticket, batcher_.Submit(std::move(order.requests)));
    const auto generation =
        std::make_shared<Generation>(std::move(order), std::move(ticket), choices, request.abandoned);
    if (generation->streams()) {
      return http::Response{.content_type = api::kEventStreamType,
                            .headers = {{"Cache-Control", "no-cache"}},
                            .stream = [generation](const http::Sink& send) { return generation->Stream(send); }};
    }
    ASSIGN_OR_RETURN(std::string reply, generation->AwaitBody());
    return JsonResponse(std::move(reply));
  }

  const ServedModel& model_;
  Batcher& batcher_;
  const Admission admission_;
  const std::string models_ =
      api::openai::ModelListBody(model_.name, absl::ToUnixSeconds(absl::Now()), model_.max_context);
};

}  // namespace

http::Handler ServingRoutes(const ServedModel& model, Batcher& batcher, Admission admission) {
  return Routes(model, batcher, std::move(admission));
}

}  // namespace baton
