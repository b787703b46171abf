// OpenAI's chat completions, as bodies of requests and responses.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/chat.h"
#include "api/fields.h"

namespace baton::api::openai {

// InvalidArgument names the field. Fields that we do not know are ignored.
absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body);

// The options that legacy completions share: all but `logprobs` and `top_logprobs`.
absl::StatusOr<Options> ReadOptions(const Field& body);

// `sampled_tokens` counts those of all choices.
std::string ChatReplyBody(const Options& options, const ReplyHead& head, const std::vector<Choice>& choices,
                          int64_t sampled_tokens);

std::unique_ptr<ReplyStream> NewChatStream(Options options, ReplyHead head);

// Clients know a prompt that is too long by this code.
inline constexpr char kContextLengthCode[] = "context_length_exceeded";

// For a response with that HTTP status.
std::string ErrorBody(int status, std::string_view message, std::string_view code = "");

// For GET /v1/models.
std::string ModelListBody(std::string_view model, int64_t unix_seconds, int64_t max_context);

Json UsageJson(int64_t prompt_tokens, int64_t sampled_tokens);

// One event of a stream, and the one that ends it.
std::string StreamEvent(const Json& data);
inline constexpr char kStreamEnd[] = "data: [DONE]\n\n";

}  // namespace baton::api::openai
