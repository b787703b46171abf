// OpenAI's legacy completions, which continue raw text or token ids.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "api/chat.h"

namespace baton::api::openai {

struct CompletionRequest {
  using Prompt = std::variant<std::string, std::vector<int32_t>>;

  Options options;
  std::vector<Prompt> prompts;  // At least one. Each gets `options.choices` choices, numbered through.
  bool echo = false;
  bool add_special_tokens = true;  // vLLM's extension.
};

// InvalidArgument names the field. Fields that we do not know are ignored.
absl::StatusOr<CompletionRequest> ParseCompletionRequest(std::string_view body);

struct CompletionHead {
  struct Prompt {
    std::vector<int32_t> tokens;
    std::string echo;  // What its choices' texts begin with.
  };

  std::string id;
  int64_t unix_seconds = 0;
  std::vector<Prompt> prompts;
};

// A choice's text is its `content`.
std::string CompletionBody(const Options& options, const CompletionHead& head, const std::vector<Choice>& choices,
                           int64_t sampled_tokens);

std::unique_ptr<ReplyStream> NewCompletionStream(Options options, CompletionHead head);

}  // namespace baton::api::openai
