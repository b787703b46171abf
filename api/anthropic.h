// Anthropic's messages, as bodies of requests and responses. A reply has one choice, and shows no tokens.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/chat.h"

namespace baton::api::anthropic {

// InvalidArgument names the field. Fields that we do not know are ignored. It also reads a request to count tokens, so
// `max_tokens` may be absent.
absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body);

std::string ChatReplyBody(const Options& options, const ReplyHead& head, const Choice& choice, int64_t sampled_tokens);

std::unique_ptr<ReplyStream> NewChatStream(Options options, ReplyHead head);

// For a response with that HTTP status.
std::string ErrorBody(int status, std::string_view message);

// For POST /v1/messages/count_tokens.
std::string TokenCountBody(int64_t prompt_tokens);

}  // namespace baton::api::anthropic
