#include "rollout/harness/request.h"

#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "api/anthropic.h"
#include "api/openai.h"
#include "base/json.h"
#include "base/sha256.h"
#include "base/status.h"

namespace baton {
namespace {

using SortedJson = nlohmann::json;

// JavaScript writes 1.0 as 1.
SortedJson Sorted(const Json& json) {
  constexpr double kLargestExact = 0x1p53;
  if (json.is_number_float()) {
    const double number = json.get<double>();
    if (std::abs(number) <= kLargestExact && number == std::floor(number)) return static_cast<int64_t>(number);
  }
  if (!json.is_structured()) return SortedJson(json);
  SortedJson sorted = json.is_array() ? SortedJson::array() : SortedJson::object();
  for (const auto& member : json.items()) {
    (json.is_array() ? sorted.emplace_back() : sorted[member.key()]) = Sorted(member.value());
  }
  return sorted;
}

SortedJson SortedFromText(const std::string& json) { return Sorted(ParseJson(json).value_or(Json(json))); }

std::string CanonicalText(const SortedJson& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

template <typename T>
SortedJson OrNull(const std::optional<T>& value) {
  return value ? SortedJson(*value) : SortedJson();
}

void AddDigests(ParsedRequest& request) {
  SortedJson tools = SortedJson::array();
  for (const Tool& tool : request.chat.tools) {
    tools.push_back(SortedJson::array({tool.name, tool.description, SortedFromText(tool.parameters_json)}));
  }
  request.history_digests = {Sha256Hex(CanonicalText(tools))};
  for (const Message& message : request.chat.messages) {
    request.history_digests.push_back(Sha256Hex(request.history_digests.back() + CanonicalMessage(message)));
  }
  const api::Options& options = request.chat.options;
  request.digest = Sha256Hex(CanonicalText(
      SortedJson::array({static_cast<int>(request.kind), static_cast<int>(request.api), request.history_digests.back(),
                         options.model, OrNull(options.max_tokens), OrNull(options.temperature), OrNull(options.top_p),
                         OrNull(options.seed), options.stop})));
}

absl::StatusOr<api::ChatRequest> ParseChat(proto::HarnessRequest::Api api, std::string_view body) {
  ASSIGN_OR_RETURN(api::ChatRequest chat, api == proto::HarnessRequest::OPENAI
                                              ? api::openai::ParseChatRequest(body)
                                              : api::anthropic::ParseChatRequest(body));
  if (chat.options.choices > 1) return BadInput("n must be 1; for another sample, ask again with another seed");
  if (!chat.images.empty()) return BadInput("a harness cannot show images to the model");
  return chat;
}

}  // namespace

ParsedRequest ParseHarnessRequest(const proto::HttpRequest& http) {
  using Kind = ParsedRequest::Kind;
  std::string_view path = std::string_view(http.target()).substr(0, http.target().find('?'));
  path = absl::StripSuffix(path, "/");
  ParsedRequest request;
  request.digest = Sha256Hex(absl::StrCat(http.method(), " ", path, "\n", http.body()));
  if (absl::StrContains(path, "/messages")) request.api = proto::HarnessRequest::ANTHROPIC;

  // Clients disagree on whether a base URL holds the "/v1", so only the end counts.
  const bool posts = http.method() == "POST";
  const bool counts = path.ends_with("/messages/count_tokens");
  if (http.method() == "GET" && path.ends_with("/models")) {
    request.kind = Kind::kListModels;
  } else if (!posts || !(counts || path.ends_with("/messages") || path.ends_with("/chat/completions"))) {
    request.refusal = ErrorResponse(request.api, 404,
                                    "this server has POST /v1/chat/completions, POST /v1/messages, "
                                    "POST /v1/messages/count_tokens and GET /v1/models, and nothing else");
  } else if (absl::StatusOr<api::ChatRequest> chat = ParseChat(request.api, http.body()); chat.ok()) {
    request.kind = counts ? Kind::kCountTokens : Kind::kChat;
    request.chat = *std::move(chat);
    AddDigests(request);
  } else {
    request.refusal = ErrorResponse(request.api, 400, chat.status().message());
  }
  return request;
}

std::string CanonicalMessage(const Message& message) {
  SortedJson parts =
      SortedJson::array({static_cast<int>(message.role), std::string(absl::StripAsciiWhitespace(message.content))});
  for (const ToolCall& call : message.tool_calls) {
    parts.push_back(SortedJson::array({call.name, SortedFromText(call.arguments_json)}));
  }
  return CanonicalText(parts);
}

proto::HarnessRequest RecordedRequest(const ParsedRequest& request) {
  const api::Options& options = request.chat.options;
  proto::HarnessRequest recorded;
  recorded.set_api(request.api);
  recorded.set_history_digest(request.history_digests.back());
  recorded.set_has_tools(!request.chat.tools.empty());
  recorded.set_model(options.model);
  recorded.set_max_tokens(options.max_tokens.value_or(0));
  recorded.mutable_stop()->Assign(options.stop.begin(), options.stop.end());
  recorded.set_stream(options.stream);
  recorded.set_include_usage(options.include_usage);
  recorded.set_logprobs(options.logprobs);
  recorded.set_return_token_ids(options.return_token_ids);
  return recorded;
}

proto::HttpResponse JsonResponse(int status, std::string body) {
  proto::HttpResponse response;
  response.set_status(status);
  response.set_content_type(api::kJsonType);
  response.set_body(std::move(body));
  return response;
}

proto::HttpResponse ErrorResponse(proto::HarnessRequest::Api api, int status, std::string_view message,
                                  std::string_view code) {
  return JsonResponse(status, api == proto::HarnessRequest::OPENAI ? api::openai::ErrorBody(status, message, code)
                                                                   : api::anthropic::ErrorBody(status, message));
}

}  // namespace baton
