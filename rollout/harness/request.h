// A harness's HTTP request, as far as it can be understood without the rollout's record.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "api/chat.h"
#include "proto/ledger.pb.h"

namespace baton {

struct ParsedRequest {
  enum class Kind { kRefused, kChat, kCountTokens, kListModels };

  Kind kind = Kind::kRefused;
  proto::HarnessRequest::Api api = proto::HarnessRequest::OPENAI;
  std::string digest;  // Equal for requests that are to get the same reply, streamed or not.
  proto::HttpResponse refusal;

  // With kChat and kCountTokens.
  api::ChatRequest chat;
  std::vector<std::string> history_digests;  // Of the tools and the first N messages, for each N from 0.
};

// Safe on any bytes, in time that is about linear in them.
ParsedRequest ParseHarnessRequest(const proto::HttpRequest& http);

// Equal for two messages that differ only as a round trip through a harness makes them: in white space at the ends of
// the text, in the spelling and order of the arguments' JSON, and in whether the reasoning is kept.
std::string CanonicalMessage(const Message& message);

// What the record keeps of a request of kind kChat.
proto::HarnessRequest RecordedRequest(const ParsedRequest& request);

proto::HttpResponse JsonResponse(int status, std::string body);

// In the shape that the API's clients expect. `code` is OpenAI's.
proto::HttpResponse ErrorResponse(proto::HarnessRequest::Api api, int status, std::string_view message,
                                  std::string_view code = "");

}  // namespace baton
